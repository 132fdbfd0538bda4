package admission_test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
)

// A limit on a worker's file size stands in for a full disk.
func TestFullDisk(t *testing.T) {
	onlySQLite(t)
	f := open(t, Options{Paths: newStore(t)})
	f.root("a", Policy{Irreversible: list("rm")})
	f.ok(f.Operator().Approve(t.Context(), "a", "rm"))
	w := startWorkers(t, f.Paths(), 1)[0]
	try := func(tool string) Code {
		w.send(order{Op: "try", Run: "a", Tool: tool})
		return Code(w.reply())
	}
	if code := try("read"); code != allow {
		t.Fatal(code)
	}
	var unlimited unix.Rlimit
	pid, size := w.process.Process.Pid, must(os.Stat(f.Paths().DB+"-wal")).Size()
	f.ok(unix.Prlimit(pid, unix.RLIMIT_FSIZE, nil, &unlimited))
	f.ok(unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(size) + 3000, Max: unlimited.Max}, nil))
	for range 3 {
		if code := try("rm"); code != CodeUnavailable {
			t.Fatalf("on a full disk: %q", code)
		}
	}
	f.ok(unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unlimited, nil))
	eventually(t, "service returns", func() bool { return try("read") == allow })
	if first, second := try("rm"), try("rm"); first != allow || second != CodeNeedsHuman {
		t.Errorf("the approval must have been kept, and work once: %q, %q", first, second)
	}
	f.verify("")
}

func TestLackOfDescriptorsIsNamed(t *testing.T) {
	paths := setup(t).Paths()
	var usual unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &usual); err != nil {
		t.Fatal(err)
	}
	defer unix.Setrlimit(unix.RLIMIT_NOFILE, &usual) //nolint:errcheck // raising the soft limit again cannot fail
	for limit := uint64(3); ; limit++ {
		if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: usual.Max}); err != nil {
			t.Fatal(err)
		}
		gate, err := Open(t.Context(), Options{Paths: paths})
		if err == nil {
			gate.Close()
			return
		}
		if !strings.Contains(err.Error(), "too many open files") {
			t.Fatalf("with %d descriptors: %v", limit, err)
		}
	}
}
