package admission

import (
	"context"
	"errors"
	"slices"
	"time"
)

// recheckEvery is the safety net under notices, and what finds a lease or a
// deadline that has run out.
const recheckEvery = time.Second

// Waiting reports whether the call is denied only until an operator answers.
func (d Decision) Waiting() bool { return d.RequestID != "" && d.Note == "" }

// Await is Admit, except that it holds a call whose request waits for an
// operator. It returns once the request is answered or the run ends, and waits
// on through a pause or a short outage of the store. When ctx ends it returns the needs_human denial and no
// error, and an approval that comes later runs nothing.
//
// asked, unless nil, is called with each denial that made a new request.
func (g *Gate) Await(ctx context.Context, req Request, asked func(Decision)) (Decision, error) {
	return Caller{gate: g}.Await(ctx, req, asked)
}

// Await is [Gate.Await] on the Caller's terms.
func (c Caller) Await(ctx context.Context, req Request, asked func(Decision)) (Decision, error) {
	return c.await(ctx, c.prepare(req), asked)
}

// Hold is Await for a call that Admit has just denied, which it does not count a second time.
func (c Caller) Hold(ctx context.Context, req Request) (Decision, error) {
	a := c.prepare(req)
	a.repeated = true
	return c.await(ctx, a, nil)
}

func (c Caller) await(ctx context.Context, a *attempt, asked func(Decision)) (Decision, error) {
	d, err := c.gate.admit(ctx, a)
	if err != nil || !d.Waiting() {
		return d, err
	}
	a.waited = true
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	notices, _ := c.gate.Supervision().Watch(ctx, a.Run) // without notices, the ticker must do
	ticker := time.NewTicker(recheckEvery)
	defer ticker.Stop()
	line, _ := c.gate.Supervision().Lineage(ctx, a.Run) // its failure would show in the loop too
	c.gate.held.Store(a, line)
	defer c.gate.held.Delete(a)
	if !d.NewRequest {
		c.gate.noteHold(ctx, d.RequestID, "")
	}
	var away outage
	for held := d; ; {
		if d.NewRequest && asked != nil {
			asked(d)
		}
		d, err = c.gate.admitIfAnswered(ctx, a)
		switch {
		case ctx.Err() != nil:
			c.gate.withhold(ctx, a, d)
			c.gate.noteHold(ctx, held.RequestID, holdOver)
			return held, nil
		case d.Waiting():
			held = d
		case away.ridesOut(err), err == nil && d.Code == CodePaused:
		default:
			return d, err
		}
		select {
		case <-notices:
		case <-ticker.C:
		case <-a.stop:
		case <-ctx.Done():
		}
	}
}

// admitIfAnswered returns a denial with the code paused, and writes nothing, for
// as long as another admission would change nothing. Waiting leaves no records.
func (g *Gate) admitIfAnswered(ctx context.Context, a *attempt) (Decision, error) {
	waiting := false
	err := g.view(ctx, func(v *view) error {
		f, q, err := v.gather(a)
		if err == nil {
			verdict := decide(a, f)
			pending := q != nil && q.request != nil && q.request.State == string(Pending)
			waiting = verdict.code == CodePaused || verdict.askable && pending
		}
		return err
	})
	if waiting && err == nil {
		return Decision{Code: CodePaused}, nil
	}
	return g.admit(ctx, a)
}

// holds reports whether a call of run id, or of a descendant, waits in Await.
func (g *Gate) holds(id string) bool {
	for _, line := range g.held.Range {
		if slices.Contains(line.([]string), id) {
			return true
		}
	}
	return false
}

// MaxOutage is how long a held call, or a reader that follows events, waits for
// a store that has become unavailable.
const MaxOutage = 30 * time.Second

// outage times a series of failures of the store.
type outage struct{ since time.Time }

// ridesOut reports whether the operation that returned err is worth another try.
func (o *outage) ridesOut(err error) bool {
	if !errors.Is(err, ErrUnavailable) || errors.Is(err, ErrInDoubt) || errors.Is(err, ErrDenied) {
		o.since = time.Time{}
		return false
	}
	if o.since.IsZero() {
		o.since = time.Now()
	}
	return time.Since(o.since) < MaxOutage
}
