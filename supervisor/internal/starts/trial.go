package starts

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// searchTime is how long a process may take to go on to the next folder of its PATH.
const searchTime = 2 * time.Second

// A trial is one command's way through the gate. One command can be many starts:
// a PATH search goes on after a denial, a signal restarts the system call, and a
// shim starts the real program. They share a trial, so it is asked and counted once.
type trial struct {
	process procgroup.Identity
	call    policy.Call
	rule    string
	ahead   bool

	held, closed chan struct{}
	request      string // set before held is closed
	err          error  // set before closed is, like closedAt
	closedAt     time.Time
}

// trials has the latest trial of each process.
type trials struct {
	mu      sync.Mutex
	latest  map[procgroup.Identity]*trial
	pruneAt int
}

// open returns the trial that a start belongs to, and whether that is a new one.
// Only a start that an operator could approve may share an approval.
func (ts *trials) open(s Start, call policy.Call, rule string, approvable bool) (t *trial, fresh bool) {
	ancestors := slices.Collect(s.Process.Ancestors())
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t = ts.latest[s.Process]
	if t != nil && t.rule == rule && t.goesOnAs(call, approvable) {
		return t, false
	}
	if len(ts.latest) >= ts.pruneAt {
		maps.DeleteFunc(ts.latest, func(id procgroup.Identity, _ *trial) bool { return !id.Alive() })
		ts.pruneAt = 2*len(ts.latest) + 64
	}
	for _, ancestor := range ancestors {
		t = ts.latest[ancestor]
		if approvable && t != nil && t.rule == rule && t.allowed() && t.passesOn(call) {
			if t.ahead && t.process == ancestor { // it serves one child, and not all of the tree
				delete(ts.latest, ancestor)
			}
			if !s.Ahead {
				ts.latest[s.Process] = t
			}
			return t, false
		}
	}
	t = &trial{process: s.Process, call: call, rule: rule, ahead: s.Ahead, held: make(chan struct{}), closed: make(chan struct{})}
	ts.latest[s.Process] = t
	return t, true
}

// goesOnAs reports whether call is the trial's command, tried again by the same process.
func (t *trial) goesOnAs(call policy.Call, approvable bool) bool {
	same := t.call.Dir == call.Dir && slices.Equal(t.call.Program.Words, call.Program.Words)
	select {
	case <-t.closed:
	default:
		return same
	}
	if t.err != nil {
		return same && !t.ahead && time.Since(t.closedAt) < searchTime
	}
	// A shim may put options of its own first.
	return approvable && (t.passesOn(call) || t.call.Dir == call.Dir && endsWith(call.Program.Words, t.call.Program.Words))
}

// passesOn reports whether call is the trial's command, handed to the program
// that does the work: "git lfs push" becomes "git-lfs push".
func (t *trial) passesOn(call policy.Call) bool {
	return t.call.Dir == call.Dir && endsWith(t.call.Program.Words, call.Program.Words)
}

func endsWith(words, end []string) bool {
	extra := len(words) - len(end)
	return extra >= 0 && (len(end) > 0 || extra == 0) && slices.Equal(words[extra:], end)
}

func (t *trial) allowed() bool {
	select {
	case <-t.closed:
		return t.err == nil
	default:
		return false
	}
}

func (t *trial) hold(request string) {
	t.request = request
	close(t.held)
}

// close ends the trial with the gate's answer.
func (t *trial) close(d admission.Decision, err error) {
	defer close(t.closed)
	t.closedAt = time.Now()
	if d.Allowed && err == nil {
		return
	}
	why := d.Note
	switch {
	case err != nil:
		why = fmt.Sprintf("%s cannot be decided: %v", t.command(), err)
	case d.Waiting():
		why = fmt.Sprintf("the rule '%s' needs an approval for %s; try again once an operator has approved request %s",
			t.rule, t.command(), d.RequestID)
	case why == "":
		why = fmt.Sprintf("%s needs the gate's consent, and its answer is %s", t.command(), d.Code)
	}
	t.err = &admission.Error{Code: cmp.Or(d.Code, admission.CodeUnavailable), Message: "denied: " + why}
}

// wait returns the trial's outcome.
func (t *trial) wait(ctx context.Context, waiting func(string)) error {
	for held := t.held; ; held = nil {
		select {
		case <-t.closed:
			return t.err
		case <-ctx.Done():
			return ctx.Err()
		case <-held:
		}
		select {
		case <-t.closed:
		default:
			waiting(fmt.Sprintf("%s waits for an operator to approve request %s, by the rule '%s'", t.command(), t.request, t.rule))
		}
	}
}

// command names the trial's program for people. It leaves out the words, which
// may hold a secret: the sentence can end up in a run's report.
func (t *trial) command() string {
	if t.call.Unread.Call != "" {
		return "this start"
	}
	return "this start of " + admission.Printable(strings.ToValidUTF8(path.Base(t.call.Program.Names[0]), "?"))
}
