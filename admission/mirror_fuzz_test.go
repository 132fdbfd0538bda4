package admission_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// FuzzMirror splices bytes into a sound mirror. Verify may pass only a mirror
// that is merely behind, and a writer that then mends it must destroy nothing.
func FuzzMirror(f *testing.F) {
	onlySQLite(f)
	f.Add(uint16(0), uint16(0), "")
	f.Add(uint16(700), uint16(9999), "")
	f.Add(uint16(700), uint16(1), "x")
	f.Add(uint16(9999), uint16(0), `{"cid":"","seq":2,"chain":"a"}`+"\n\x00\x00")
	f.Fuzz(func(t *testing.T, at, cut uint16, insert string) {
		g := setup(t)
		g.root("a", admission.Policy{})
		g.admits("a", "read", "")
		g = g.restart()
		path := g.Paths().Events
		sound := contents(path)
		from := min(int(at), len(sound))
		edited := sound[:from] + insert + sound[min(from+int(cut), len(sound)):]
		g.ok(os.WriteFile(path, []byte(edited), 0o600))

		behind := strings.HasPrefix(sound, edited)
		if _, err := g.Operator().Verify(t.Context(), ""); (err == nil) != behind {
			t.Fatalf("Verify says %v of %q", err, edited)
		}
		g.admits("a", "write", "")
		_ = g.Close() // which fails if the mirror no longer looks like this store's
		kept := contents(path)
		if behind && !strings.HasPrefix(kept, sound) {
			t.Fatalf("the mirror did not catch up: %q", kept)
		}
		for _, aside := range must(filepath.Glob(path + ".aside-*")) {
			kept += contents(aside)
		}
		for line := range strings.Lines(edited) {
			if !strings.Contains(kept, line) {
				t.Fatalf("the line %q was destroyed", line)
			}
		}
	})
}
