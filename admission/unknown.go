package admission

import (
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// unknownRun returns the row that stands for all unknown runs today. It heads the
// chain of their denials and has their tallies, so these are bounded and pruned as
// those of any run are. Its id is not valid, so no caller can name it, and it has
// ended before every time, so no listing shows it. Killed is its latest denial.
func (t *txn) unknownRun() (*store.Run, error) {
	id := store.UnknownPrefix + time.UnixMilli(t.now.Wall).UTC().Format(time.DateOnly)
	run, err := t.lookup(id)
	if err != nil {
		return nil, err
	}
	if run == nil {
		run = t.keep(&store.Run{ID: id, Root: id, Created: t.now.Wall, Ended: -1})
	}
	run.Killed = t.now.Wall
	t.save(run)
	return run, nil
}

func standsForUnknown(run *store.Run) bool { return strings.HasPrefix(run.ID, store.UnknownPrefix) }
