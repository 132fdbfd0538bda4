package harness

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// Records lists the files that the user's registry has for runs of the world's store.
func (w *World) Records() []string {
	uid := uint32(os.Geteuid())
	if w.user != nil {
		uid = w.user.Uid
	}
	records, _ := filepath.Glob(filepath.Join(registryOf(uid), admission.Paths{DB: w.DB}.Key()+".*.run")) // the pattern is sound
	return records
}

// forgetRuns removes from the user's registry what is left of the runs of the
// world's store: those that a test lost on purpose, or whose store it broke.
func (w *World) forgetRuns() {
	for _, record := range w.Records() {
		folder, supervisor := filepath.Dir(record), strings.Split(filepath.Base(record), ".")[1]
		gates, _ := filepath.Glob(folder + "*/*.gate")
		for _, gate := range gates {
			// The guard's is a link to the supervisor's.
			if target, _ := os.Readlink(gate); filepath.Base(gate) == supervisor+".gate" || filepath.Base(target) == supervisor+".gate" {
				os.Remove(gate)
			}
		}
		os.Remove(filepath.Join(folder, supervisor+".ctl"))
		os.Remove(filepath.Join(folder+"-users", supervisor+".ctl"))
		os.Remove(record)
	}
}
