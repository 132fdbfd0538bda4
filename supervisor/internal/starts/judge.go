package starts

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// A Tree is what a judge must know of the run that it serves and those nested in it.
type Tree interface {
	// Runs lists them.
	Runs() []string
	// RunOf returns the one that a process is inside.
	RunOf(procgroup.Identity) string
	// ApprovalWait is how long a start of run is held for an approval. Zero is no limit.
	ApprovalWait(run string) time.Duration
}

// A Judge decides the starts of a tree. It keeps a copy of the rules, so that a
// start that none names does not touch the store.
type Judge struct {
	gate *admission.Gate
	tree Tree
	stop context.Context
	// tools returns the names that mean no program.
	tools func() []string

	reading sync.Mutex // keeps the books in order
	book    atomic.Pointer[book]
	trials  trials
	journal journal
}

// A book has the rules of a tree's runs at one moment.
type book struct {
	runs    map[string]limits
	all     policy.Rules
	records bool // some run does
	partial bool // a run may be missing
}

// limits are those of one run, with its ancestors'.
type limits struct {
	deny, ask     policy.Rules
	records, over bool
}

// NewJudge returns a judge that allows nothing which a rule names once stop is done.
func NewJudge(stop context.Context, gate *admission.Gate, tree Tree, tools func() []string) *Judge {
	j := &Judge{gate: gate, tree: tree, stop: stop, tools: tools, journal: journal{gate: gate}}
	j.trials.latest = map[procgroup.Identity]*trial{}
	return j
}

// Read reads the rules from the store. From the first call on, [Judge.Reread] does too.
func (j *Judge) Read(ctx context.Context) error {
	j.reading.Lock()
	defer j.reading.Unlock()
	old, next := cmp.Or(j.book.Load(), &book{}), &book{runs: map[string]limits{}}
	distinct := map[string]policy.Rule{}
	for _, run := range j.tree.Runs() {
		l := old.runs[run]
		if !l.over {
			standing, err := j.gate.Supervision().Standing(ctx, run)
			deny, badDeny := parse(standing.Deny)
			ask, badAsk := parse(standing.Ask)
			if err := cmp.Or(err, badDeny, badAsk); err != nil {
				j.book.Store(&book{runs: old.runs, partial: true})
				return err
			}
			l = limits{deny: deny, ask: ask, records: standing.Recorded, over: standing.Over != ""}
		}
		next.runs[run], next.records = l, next.records || l.records
		for _, rule := range slices.Concat(l.deny, l.ask) {
			distinct[rule.String()] = rule
		}
	}
	next.all = slices.Collect(maps.Values(distinct))
	j.book.Store(next)
	return nil
}

// parse has no limit to the number of rules, as those of a whole line may pass that of one run.
func parse(texts []string) (rules policy.Rules, err error) {
	for _, text := range texts {
		rule, err := policy.ParseRule(text)
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// Reread takes up new rules and new runs, unless no start has ever needed them. A nil judge has none.
func (j *Judge) Reread(ctx context.Context) error {
	if j == nil || j.book.Load() == nil {
		return nil
	}
	return j.Read(ctx)
}

// Passes is as in [Decider]. It must follow [Judge.Read].
func (j *Judge) Passes(s Start) bool {
	b := j.book.Load()
	if s.Dir == "" {
		s = s.Cut(0) // any word could be a path that a rule names, so only the program counts
	}
	_, _, named := s.match(b.all)
	if named || b.partial || s.Unread != "" || b.records && (len(b.runs) > 1 || s.Dir == "") {
		return false
	}
	if b.records {
		for run := range b.runs {
			j.journal.add(run, s)
		}
	}
	return true
}

// Decide is as in [Decider].
func (j *Judge) Decide(ctx context.Context, s Start, waiting func(string)) error {
	run := j.tree.RunOf(s.Process)
	l, err := j.limitsOf(ctx, run)
	if err != nil {
		return err
	}
	call, rule, denied := s.match(l.deny)
	named := denied
	if !denied {
		call, rule, named = s.match(l.ask)
	}
	namesProgram := func(r policy.Rule) bool { return r.NamesProgram(j.tools()) }
	switch {
	case s.Unread != "" && slices.ContainsFunc(slices.Concat(l.deny, l.ask), namesProgram):
		call = policy.Call{Kind: policy.Start, Program: &policy.Program{Names: []string{""}}, Unread: policy.Unread{Call: s.Unread}}
	case !named:
		if l.records {
			j.journal.add(run, s)
		}
		return nil
	case s.Errno != 0:
		return s.Errno
	}
	call.Run = run
	c, fresh := j.trials.open(s, call, rule, !denied)
	if fresh {
		go j.try(c)
	}
	err = c.wait(ctx, waiting)
	if err == nil && !fresh {
		return j.checkLive(ctx, run) // the approval may be old
	}
	return err
}

func (j *Judge) limitsOf(ctx context.Context, run string) (limits, error) {
	l, known := cmp.Or(j.book.Load(), &book{}).runs[run]
	if known {
		return l, nil
	}
	err := j.Read(ctx)
	if err == nil {
		l, known = j.book.Load().runs[run]
	}
	if !known {
		return l, cmp.Or(err, errors.New("the process's run is gone"))
	}
	return l, nil
}

func (j *Judge) checkLive(ctx context.Context, run string) error {
	standing, err := j.gate.Supervision().Standing(ctx, run)
	if err == nil && (standing.Over != "" || j.stop.Err() != nil) {
		return &admission.Error{Code: cmp.Or(standing.Over, admission.CodeKilled), Message: "denied: run " + run + " is being stopped"}
	}
	return err
}

// try takes a trial to the gate. It lasts as long as the process, and not just its
// system call, which before Linux 5.19 every signal and every pause interrupts.
func (j *Judge) try(c *trial) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	gate := j.gate.Supervision().Unless(j.stop)
	_ = j.journal.flush() // keeps the record in order; Flush returns the error
	d, err := gate.Admit(ctx, c.call)
	if err == nil && d.Waiting() {
		c.hold(d.RequestID)
		wait := j.tree.ApprovalWait(c.call.Run)
		if wait > 0 {
			defer time.AfterFunc(wait, cancel).Stop()
		}
		go cancelAtExit(ctx, c.process, cancel)
		again := c.call
		again.ID = d.CallID
		answer, awaitErr := gate.Hold(ctx, again)
		if awaitErr == nil || ctx.Err() == nil {
			d, err = answer, awaitErr
		}
	}
	c.close(d, err)
}

func cancelAtExit(ctx context.Context, process procgroup.Identity, cancel func()) {
	defer cancel()
	for ctx.Err() == nil && process.Alive() {
		time.Sleep(100 * time.Millisecond)
	}
}

// Flush writes the starts that are yet to be recorded, and returns the first error in recording any.
func (j *Judge) Flush() error {
	if j == nil {
		return nil
	}
	return j.journal.flush()
}
