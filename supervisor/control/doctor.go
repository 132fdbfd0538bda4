package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// A Diagnosis says what this host offers a run.
type Diagnosis struct {
	// Containment is the strongest that can be had, if any.
	Containment procgroup.Containment `json:"containment"`
	Proves      bool                  `json:"proves_stops"`
	// Unavailable says why each other containment cannot be had.
	Unavailable map[procgroup.Containment]string `json:"unavailable"`
	// Landlock is the kernel's ABI, and CannotConfine why that or anything else rules out Confine.
	Landlock      int     `json:"landlock_abi"`
	CannotConfine string  `json:"cannot_confine,omitzero"`
	Runtime       Finding `json:"runtime_folder"`
	Store         Finding `json:"store"`
	Halted        bool    `json:"halted,omitzero"`
	InsideRun     string  `json:"inside_run,omitzero"`
}

// A Finding is about a place that runs need. An empty Problem means none.
type Finding struct {
	Path    string `json:"path"`
	State   string `json:"state,omitzero"`
	Problem string `json:"problem,omitzero"`
}

// OK reports whether a run could be started.
func (d Diagnosis) OK() bool {
	return d.Containment != "" && d.Runtime.Problem == "" && d.Store.Problem == "" && !d.Halted
}

// Diagnose examines this host and the store of [FindStore]. It makes no store.
func Diagnose(ctx context.Context) Diagnosis {
	d := Diagnosis{Unavailable: map[procgroup.Containment]string{}}
	for _, c := range procgroup.Containments() {
		if err := c.AvailableByDefault(); err != nil {
			d.Unavailable[c] = err.Error()
		} else if d.Containment == "" {
			d.Containment, d.Proves = c, c != procgroup.Group
		}
	}
	abi, err := confine.Available()
	d.Landlock, d.CannotConfine = abi, problem(err)
	parent, doubt := FindParentRun(ctx, admission.Paths{})
	if parent != nil {
		d.InsideRun = parent.ID
	}
	folder, err := registry.Check()
	if confine.Inside() { // a nested run does without
		err = nil
	}
	d.Runtime = Finding{Path: folder, Problem: problem(cmp.Or(err, doubt))}

	store, parent, err := FindStore(ctx)
	d.Store.Path = store.String()
	if parent.Delegates() {
		d.Store.State = "not checked; only the enclosing run's supervisor can open it"
	} else if err == nil {
		err = d.examineStore(ctx, store)
	}
	d.Store.Problem = cmp.Or(problem(err), d.Store.Problem)
	return d
}

func (d *Diagnosis) examineStore(ctx context.Context, store admission.Paths) error {
	_, err := os.Lstat(store.DB)
	if !store.Shared() && errors.Is(err, fs.ErrNotExist) {
		err = store.CheckNew()
		if err == nil {
			d.Store.State = "not made yet; the first run makes it"
		}
		return err
	}
	gate, err := admission.Open(ctx, admission.Options{Paths: store, UseReserve: true})
	if err != nil {
		return err
	}
	defer gate.Close()
	info, infoErr := gate.Operator().Info(ctx)
	runs, listErr := List(ctx, gate, admission.Filter{Live: true})
	if err := cmp.Or(gate.Operator().CheckWritable(ctx), infoErr, listErr); err != nil {
		return err
	}
	lost := 0
	for _, run := range runs {
		if run.State == StateLost {
			lost++
		}
		if run.Unreadable != "" {
			d.Store.Problem = run.Unreadable
		}
	}
	d.Store.State = fmt.Sprintf("ok, %d live run", len(runs)-lost)
	if len(runs)-lost != 1 {
		d.Store.State += "s"
	}
	if lost > 0 {
		d.Store.State += fmt.Sprintf(", %d lost ('deadbolt ps' shows them, and 'deadbolt kill' clears them)", lost)
	}
	d.Halted = info.Halted
	if d.Halted {
		d.Store.State += fmt.Sprintf(", HALTED since %s ('deadbolt rearm' allows new runs)", info.HaltedAt.Format(time.RFC3339))
	}
	return nil
}

func problem(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
