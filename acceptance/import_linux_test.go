package acceptance_test

import (
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// A job that could write the old store would have its own rows brought over by the next import.
func TestImportLeavesBothStoresOutOfAConfinedJobsReach(t *testing.T) {
	t.Parallel()
	needConfinement(t)
	w := harness.New(t)
	old, _ := newOldStore(t, w)
	gateMust(t, old.Save(w.Path("old.db")))
	w.Setenv("DEADBOLT_DB", w.Path("old.db"))
	w.Setenv("DEADBOLT_EVENTS", w.Write("mirror", "{}\n"))
	w.Write("other", "text")
	w.OK("import", "old.db")
	const reach = `for file in old.db old.db-wal mirror old.db-imported/deadbolt.db other; do
		if head -c1 $file >/dev/null || (: >>$file); then echo $file; fi; done`
	w.OK("run", "--confine", "--", "sh", "-c", reach).StdoutIs("other\n")
}
