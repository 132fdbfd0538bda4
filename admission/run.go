package admission

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// State is a run's own state. It does not take ancestors into account.
type State string

// The states. A run that has been ended, for any reason, is killed.
const (
	StateActive           State = "active"
	StatePaused           State = "paused"
	StateKilled           State = "killed"
	StateDeadlineExceeded State = "deadline_exceeded"
	StateExpired          State = "expired"
	StateUnreadable       State = "unreadable" // see Run.Unreadable
)

// Run is a snapshot of one run. What it lacks is empty or zero.
type Run struct {
	ID     string
	Name   string
	State  State
	Reason string // why it ended
	// Unreadable says why the run's row could not be read in full. The other
	// fields then hold what could be, and every call of the run is denied.
	Unreadable string

	Parent          string
	Root            string // the top of its tree
	SupervisionRoot string // Root, unless activity renews the run
	SwarmTask       string

	Host   string
	Labels map[string]string

	CreatedAt time.Time
	ExpiresAt time.Time // zero once killed
	Deadline  time.Time
	EndedAt   time.Time
	TTL       time.Duration
	// LeaseEnd is when the last renewal runs out, killed or not. An owner that
	// cannot reach the store has begun to stop the run by then.
	LeaseEnd time.Time

	// Paused is true if an operator paused it. State is paused at a reached cap too.
	Paused    bool
	Policy    Policy
	Clips     []string // never nil
	Approvals []string // tools with an unused one-shot approval
	ExactOnly []string

	Calls    int64 // allowed, with those of its descendants
	Spend    Money // with that of its descendants
	OwnSpend Money

	Owner   []byte // see Claim
	Outcome []byte // see Ending
}

// Live reports whether the run is active or paused.
func (r Run) Live() bool { return r.State == StateActive || r.State == StatePaused }

func stateOf(run *store.Run, now store.Time) State {
	switch code := over(run, now); {
	case illegible(run), run.Damage != nil && code == "":
		return StateUnreadable
	case code == CodeLeaseExpired:
		return StateExpired
	case code != "":
		return State(code)
	case run.Paused || run.Capped:
		return StatePaused
	}
	return StateActive
}

func publicRun(run *store.Run, now store.Time) Run {
	r := Run{
		ID: run.ID, Name: run.Name, State: stateOf(run, now),
		Parent: run.Parent, Root: run.Root, SwarmTask: run.SwarmTask,
		Host: run.Host, Labels: maps.Clone(run.Labels), LeaseEnd: timeOf(expiry(run, now)),
		CreatedAt: timeOf(run.Created), Deadline: timeOf(run.Deadline.Wall), TTL: time.Duration(run.TTL) * time.Millisecond,
		Paused: run.Paused,
		Policy: run.Policy.Clone(), Clips: []string{}, Approvals: slices.Clone(run.Approvals), ExactOnly: slices.Clone(run.ExactOnly),
		Calls: run.Calls, Spend: Money(run.Spent), OwnSpend: Money(run.OwnSpent),
		Owner: bytes.Clone(run.Owner), Outcome: bytes.Clone(run.Outcome),
	}
	if run.Damage != nil {
		r.Unreadable = Printable(run.Damage.Error())
	}
	if illegible(run) {
		return Run{
			ID: r.ID, Name: r.Name, Parent: r.Parent, State: r.State, Unreadable: r.Unreadable,
			Clips: r.Clips, Calls: r.Calls, Spend: r.Spend, OwnSpend: r.OwnSpend,
		}
	}
	if !run.Activity {
		r.SupervisionRoot = run.Root
	}
	if run.Killed == 0 {
		r.ExpiresAt = timeOf(min(expiry(run, now), cmp.Or(run.Deadline.Wall, store.Forever)))
	}
	if code := over(run, now); code != "" {
		r.Reason, r.EndedAt = cmp.Or(run.Reason, string(code)), timeOf(endedAt(run, now))
	}
	for _, clip := range run.Clips {
		r.Clips = append(r.Clips, clip.Tool)
	}
	return r
}

// Run returns one run, or ErrNotFound.
func (g *Gate) Run(ctx context.Context, id string) (Run, error) {
	return g.show(ctx, id, (*view).existing)
}

// show returns the run that find picks, even if its row is damaged.
func (g *Gate) show(ctx context.Context, key string, find func(*view, string) (*store.Run, error)) (r Run, err error) {
	err = g.view(ctx, func(v *view) error {
		v.lenient = true
		run, err := find(v, key)
		if err == nil {
			r = publicRun(run, v.now)
		}
		return err
	})
	return r, err
}

// Lineage returns the id of a run and then those of its ancestors, nearest first.
func (s Supervision) Lineage(ctx context.Context, id string) (ids []string, err error) {
	err = s.gate.view(ctx, func(v *view) error {
		line, err := v.ancestry(v.existing(id))
		ids = idsOf(line)
		return err
	})
	return ids, err
}

// Filter selects runs. The zero value selects all. With Live or Since, the runs
// that ended earlier cost nothing.
type Filter struct {
	// Live keeps the live runs, and those with an Owner and no Outcome, which
	// may still have processes.
	Live bool
	// Since keeps those, and also the runs that ended at that time or later.
	Since time.Time
	// Under keeps one run and its descendants.
	Under string
	// Host keeps the runs on that host, and Labels those that have all of these.
	Host   string
	Labels map[string]string
}

// Runs returns the selected runs, by id.
func (g *Gate) Runs(ctx context.Context, f Filter) (runs []Run, err error) {
	if err := checkPlace(f.Host, f.Labels); err != nil {
		return nil, err
	}
	err = g.view(ctx, func(v *view) error {
		v.lenient = true
		var after int64
		if f.Live {
			after = v.now.Wall
		} else if !f.Since.IsZero() {
			after = min(f.Since.UnixMilli()-1, v.now.Wall)
		}
		add := func(run *store.Run) error {
			recent := mayStillRun(run) || over(run, v.now) == "" || !f.Live && endedAt(run, v.now) > after
			if illegible(run) || recent && f.places(run) {
				runs = append(runs, publicRun(run, v.now))
			}
			return nil
		}
		return v.under(f.Under, after, add)
	})
	if err != nil {
		return nil, err
	}
	return runs, nil
}

// under calls each, by id, for run id and its descendants. With "" it does so
// for all runs but those that are known to have ended by the given time.
func (v *view) under(id string, after int64, each func(*store.Run) error) error {
	if id == "" {
		return v.Runs(after, each)
	}
	top, err := v.existing(id)
	if err != nil {
		return err
	}
	tree, err := v.subtree(top, 0)
	slices.SortFunc(tree, func(a, b *store.Run) int { return strings.Compare(a.ID, b.ID) })
	for _, run := range tree {
		err = cmp.Or(err, each(run))
	}
	return err
}

// Find returns the run with that id. Failing that, it returns the one live run
// of that name, or else the latest that bore it. It returns ErrBadRequest if
// several live runs have the name.
func (o Operator) Find(ctx context.Context, idOrName string) (Run, error) {
	if err := checkToken("run id or name", idOrName); err != nil {
		return Run{}, err
	}
	return o.gate.show(ctx, idOrName, (*view).find)
}

func (v *view) find(name string) (*store.Run, error) {
	if run, err := v.lookup(name); run != nil || err != nil {
		return run, err
	}
	const enough = 10_000
	open, err := v.Named(name, v.now.Wall, enough)
	if err != nil {
		return nil, err
	}
	live := slices.DeleteFunc(slices.Clone(open), func(run *store.Run) bool { return over(run, v.now) != "" })
	if len(live) > 1 {
		ids := idsOf(live)
		slices.Sort(ids)
		return nil, errorf(CodeBadRequest, "%d live runs are named %s; give one of their ids: %s",
			len(ids), name, text.Shorten(strings.Join(ids, ", "), 1000))
	}
	if len(live) == 1 {
		return live[0], nil
	}
	// Runs that lost their owner sort first, however old, so look one further.
	ended, err := v.Named(name, 0, len(open)+1)
	if err != nil {
		return nil, err
	}
	if len(ended) == 0 {
		return nil, errNoRun(name)
	}
	return slices.MaxFunc(ended, func(a, b *store.Run) int {
		return cmp.Or(cmp.Compare(endedAt(a, v.now), endedAt(b, v.now)), cmp.Compare(a.FirstSeq, b.FirstSeq))
	}), nil
}
