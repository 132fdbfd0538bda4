package postgres

import (
	"encoding/hex"
	"strings"
	"testing"
)

func TestBindCountsItsArguments(t *testing.T) {
	for _, args := range [][]any{{}, {"a"}, {"a", "b", "c"}} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%d arguments were bound to two places", len(args))
				}
			}()
			bind("SELECT ?,?", args...)
		}()
	}
}

// readLiteral reads what precedes an escape string, and then the string as the
// server does. Any escape but a doubled backslash would change the value.
func readLiteral(t *testing.T, sql, before string) (value, rest string) {
	rest, ok := strings.CutPrefix(sql, before+"E'")
	var read []byte
	for ok && rest != "" {
		switch c := rest[0]; {
		case strings.HasPrefix(rest, `''`), strings.HasPrefix(rest, `\\`):
			read, rest = append(read, c), rest[2:]
		case c == '\'':
			return string(read), rest[1:]
		default:
			read, rest, ok = append(read, c), rest[1:], c != '\\' && c != 0
		}
	}
	t.Fatalf("want %q and a literal in %q", before, sql)
	return "", ""
}

func FuzzBoundValuesStayValues(f *testing.F) {
	for _, seed := range []string{"", "?", "'", `\`, `\'`, "'; DROP TABLE runs; --", "\x00", "\xbf'", "é?$$", "a'\n'b"} {
		f.Add(seed, []byte(seed))
	}
	f.Fuzz(func(t *testing.T, text string, raw []byte) {
		sql := bind("SELECT ?,?,?;", text, append([]byte{}, raw...), []string{text, "last"})
		storable := strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
		parts := [][2]string{{"SELECT ", storable}, {",", `\x` + hex.EncodeToString(raw)}, {",ARRAY[", storable}, {",", "last"}}
		for _, part := range parts {
			var got string
			got, sql = readLiteral(t, sql, part[0])
			if got != part[1] {
				t.Fatalf("the server would read %q, want %q", got, part[1])
			}
		}
		if sql != "]::text[];" {
			t.Errorf("the statement ends in %q", sql)
		}
	})
}
