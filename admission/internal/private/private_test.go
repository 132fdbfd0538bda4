package private

import (
	"encoding/binary"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyAnEntryThatAllowsIsRefusedOnMacOS(t *testing.T) {
	const allow, deny, inherited = 1, 2, 1 << 4
	answer := func(size, count uint32, flags ...uint32) []byte {
		b := make([]byte, 56)
		binary.LittleEndian.PutUint32(b[8:], size)
		binary.LittleEndian.PutUint32(b[48:], count)
		for _, f := range flags {
			b = append(binary.LittleEndian.AppendUint32(append(b, make([]byte, 16)...), f), 0x10, 0, 0, 0)
		}
		return b
	}
	for name, c := range map[string]struct {
		answer []byte
		want   bool
	}{
		"no attribute":       {answer(0, 0), false},
		"no list":            {answer(44, math.MaxUint32), false},
		"a home's":           {answer(68, 1, deny), false},
		"inherited denials":  {answer(92, 2, deny|inherited, deny), false},
		"an allow at last":   {answer(92, 2, deny, allow|inherited), true},
		"a list that is cut": {answer(92, 2, deny), true},
	} {
		if got := allowsAnyone(c.answer); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAGroupOfOne(t *testing.T) {
	const users = "root:x:0:0::/root:\nann:x:1000:1003::/home/ann:\nbob:x:1001:100::/home/bob:\n"
	for name, c := range map[string]struct {
		gid, uid, users, groups string
		want                    bool
	}{
		"named after the user":       {"1003", "1000", users, "ann:x:1003:\n", true},
		"listing only the user":      {"1003", "1000", users, "ann:x:1003:ann\n", true},
		"a container's bare numbers": {"5000", "5000", "", "", true},
		"with a second member":       {"1003", "1000", users, "ann:x:1003:ann,bob\n", false},
		"another's first group":      {"1003", "1000", users + "cy:x:1002:1003::/:\n", "ann:x:1003:\n", false},
		"everybody's":                {"100", "1001", users, "users:x:100:\n", false},
		"a directory service's":      {"20", "501", users, "staff:*:20:\n", false},
	} {
		if got := isGroupOfOne(c.gid, c.uid, c.users, c.groups); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAStoreHasOneSpellingWhereCaseIsIgnored(t *testing.T) {
	top := t.TempDir()
	if err := os.MkdirAll(filepath.Join(top, "state", "gate.db"), 0o700); err != nil {
		t.Fatal(err)
	}
	ignoringCase := func(path string) (fs.FileInfo, error) {
		if rest, ok := strings.CutPrefix(path, top); ok {
			path = top + strings.ToLower(rest)
		}
		return os.Lstat(path)
	}
	for given, want := range map[string]string{
		"/State/GATE.db": "/state/gate.db", "/state/gate.db": "/state/gate.db", "/STATE/New/X.db": "/state/New/X.db",
	} {
		if got := respell(top+given, ignoringCase); got != top+want {
			t.Errorf("%s became %s, want %s", given, got, want)
		}
	}
}
