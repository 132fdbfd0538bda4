package cleanup

import (
	"os"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func TestScratchIsRemovedOnlyAfterFinallyHasSucceeded(t *testing.T) {
	for test, wantKept := range map[string]bool{"-d": false, "-f": true} {
		scratch := t.TempDir()
		var report outcome.Report
		Tidy(&protocol.Plan{Scratch: scratch, Finally: []string{"test", test, scratch}}, &report)
		_, err := os.Stat(scratch)
		if kept := err == nil; kept != wantKept || kept != (len(report.Errors) == 1) {
			t.Errorf("test %s: kept = %v with the errors %q; want %v, and an error only if kept", test, kept, report.Errors, wantKept)
		}
	}
}
