package admission

import (
	"cmp"
	"context"
	"errors"
	"path"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Caller asks a Gate on behalf of somebody else. [Gate.As] and [Supervision.Unless]
// make one.
type Caller struct {
	gate   *Gate
	secret *string         // nil if the holder of the Gate vouches for the caller
	stop   <-chan struct{} // nil if no supervisor can stop the caller
}

// As returns a Caller whose calls need secret to be an admission credential of
// their run. It is checked in the commit that decides. Any other secret, even
// an empty one, gives ErrUnauthorized and leaves no record.
func (g *Gate) As(secret string) Caller { return Caller{gate: g}.As(secret) }

// As is [Gate.As] for a Caller that may also be stopped.
func (c Caller) As(secret string) Caller {
	c.secret = &secret
	return c
}

// Admit is [Gate.Admit] on the Caller's terms.
func (c Caller) Admit(ctx context.Context, req Request) (Decision, error) {
	return c.gate.admit(ctx, c.prepare(req))
}

// attempt is a call that has been made ready to be decided.
type attempt struct {
	Request
	Caller
	fingerprint string // of the Action
	malformed   error  // why the gate itself cannot read the call
	recorded    bool   // its run keeps details
	repeated    bool   // its caller says that it has been denied already, for want of an approval
	waited      bool   // this Gate has held it for one
	unreadCode  Code   // denies an unread call, in place of bad_request
}

const (
	// unreadName stands in the evidence for a name that is not valid.
	unreadName = "(unreadable)"
	// maxUnread bounds the reason why a part of a call could not be read.
	maxUnread = 256
	// stopPatience is how long a call that will not run waits to be recorded.
	stopPatience = 500 * time.Millisecond
)

func newCallID() string { return shortID("call-") }

// prepare does the checks that need no store.
func (c Caller) prepare(req Request) *attempt {
	a := &attempt{Request: req, Caller: c}
	var badAction, badID error
	if req.Action != nil {
		a.Run, a.Tool = req.Action.Run, req.Action.Tool
		a.Action, a.fingerprint, badAction = req.Action.Checked()
	}
	if a.Action != nil {
		a.Arguments, a.Unread.Arguments = a.Action.Arguments, ""
		if a.Dest == nil || *a.Dest != policy.UnknownDest {
			a.Dest = a.Action.Dest
		}
	}
	a.Dir = ""
	if path.IsAbs(req.Dir) {
		a.Dir = path.Clean(req.Dir)
	}
	badKind := a.prepareKind()
	if len(a.Arguments) == 0 {
		a.Arguments = nil
	}
	if !ValidToken(a.ID) {
		if a.ID != "" {
			badID = notToken(CodeBadRequest, "call id", a.ID)
		}
		a.ID = newCallID()
	}
	badRun, badTool := checkToken("run id", a.Run), checkTool(a.Tool)
	if badRun != nil {
		a.Run = unreadName
	}
	if badTool != nil {
		a.Tool = unreadName
	}
	if a.Unread.Call == "" {
		a.malformed = cmp.Or(badAction, badKind, badID, a.Cost.Check("cost"), a.Guess.Check("amount"), badRun, badTool)
	}
	// The errors quote what the caller sent, which the evidence must not.
	switch {
	case errors.Is(a.malformed, ErrNotFound):
		a.Unread.Call = "the name of its run or tool is not valid"
		if a.secret == nil && !a.MCP {
			a.unreadCode = CodeNoLease // which clients of DeadBolt 2.0 expect
		}
	case a.malformed != nil:
		a.Unread.Call = "its action, kind, id or cost is not valid"
	}
	for _, why := range []*string{&a.Unread.Call, &a.Unread.Dest, &a.Unread.Cost, &a.Unread.Arguments} {
		*why = text.Shorten(Printable(text.Shorten(*why, maxUnread)), maxUnread)
	}
	return a
}

func (c Caller) stopped() bool {
	select {
	case <-c.stop:
		return true
	default:
		return false
	}
}

// admit decides a call, commits the decision, and returns what the caller is told.
func (g *Gate) admit(ctx context.Context, a *attempt) (d Decision, err error) {
	if a.secret != nil && !RoleAdmission.Fits(*a.secret) {
		return Decision{Code: CodeUnauthorized}, errUnauthorized()
	}
	if a.stopped() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), stopPatience)
		defer cancel()
	}
	err = g.update(store.About(ctx, a.Run), store.Routine, func(t *txn) (err error) {
		d, _, err = t.admit(a)
		return err
	})
	if err != nil {
		d = failed(err)
	}
	badName := errors.Is(a.malformed, ErrNotFound)
	switch {
	case a.malformed != nil && (!badName || a.secret != nil):
		return Decision{Code: CodeBadRequest, CallID: d.CallID}, errorf(CodeBadRequest, "%v", a.malformed)
	case a.stopped() && (d.Allowed || d.Code == CodeUnavailable):
		g.withhold(ctx, a, d)
		return Decision{Code: CodeKilled, CallID: d.CallID}, nil
	case unreadable(err, a.Run):
		return d, &Error{Code: CodeUnavailable, Message: err.Error(), Err: ErrDenied}
	case d.Allowed && a.recorded && a.Kind == policy.ToolCall:
		g.unfinished.add(a)
		d.Recorded = true
	}
	return d, err
}

// withhold records that d, if it is an allow, was never passed on. What it used
// up stays used. Should the store fail, the evidence errs towards "it ran".
func (g *Gate) withhold(ctx context.Context, a *attempt, d Decision) {
	if !d.Allowed {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopPatience)
	defer cancel()
	_ = g.Supervision().Withhold(ctx, a.Run, a.tallied(), d.CallID)
}
