package admission

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Limits of the inbox.
const (
	// RequestTTL is how long a request waits for an answer.
	RequestTTL = 24 * time.Hour
	// AnswerTTL is how long an approval can be used, and a refusal stands.
	AnswerTTL = time.Hour
	// MaxPending is the most requests of one run that can wait at once.
	MaxPending = 32
	// MaxReviewSize is the most bytes of arguments that a request can have.
	MaxReviewSize = policy.MaxActionSize
)

// Answer is the state of a request in the inbox.
type Answer string

// The answers. A request is gone once its approval is used, once it expires,
// and once its run ends.
const (
	Pending  Answer = "pending"
	Approved Answer = "approved"
	Refused  Answer = "refused"
)

// InboxRequest is a call that was denied only for want of an approval.
type InboxRequest struct {
	ID   string  `json:"request_id"`
	Run  string  `json:"agent_id"`
	Tool string  `json:"tool"`
	Dest *string `json:"dest"`
	Cost Money   `json:"cost_usd"`
	// Arguments is JSON with sorted keys, written by an agent: show it through
	// [Printable]. Only [Gate.InboxRequest] gives it, and only while pending.
	Arguments     jsontext.Value `json:"arguments,omitzero"`
	ArgumentsSize int            `json:"arguments_size"` // 0 if the call has none
	State         Answer         `json:"state"`
	Reason        string         `json:"reason,omitzero"` // of a refusal, or see HoldOver
	CreatedAt     time.Time      `json:"created_at"`
	ExpiresAt     time.Time      `json:"expires_at"`
	// Unchanged is true in the result of an answer that the request had already.
	Unchanged bool `json:"-"`
}

// question is what the inbox knows of one call.
type question struct {
	obstacle    string // why nobody can review the call, if so
	arguments   []byte // as they will be shown
	fingerprint string
	request     *store.Request // the current one for this call
	pending     int            // how many of the run's requests wait
	expired     []string
}

func (v *view) question(req *attempt, f facts) (*question, error) {
	run, q := f.line[0], &question{arguments: bytes.Clone(req.Arguments)}
	// Unlike an action's canonical form, this one leaves numbers as they are
	// written: two that round to the same float must stay different calls.
	if q.arguments != nil && (*jsontext.Value)(&q.arguments).Format(jsontext.ReorderRawObjects(true)) != nil {
		q.obstacle = "the call cannot be reviewed, because its arguments are not valid JSON or repeat a key"
	}
	dest := []byte("null")
	if req.Dest != nil {
		var err error
		dest, err = jsontext.AppendQuote(nil, *req.Dest)
		if err != nil {
			q.obstacle = "the call cannot be reviewed, because its destination is not valid UTF-8"
		}
	}
	if len(q.arguments) > MaxReviewSize || len(dest) > MaxReviewSize {
		q.obstacle = fmt.Sprintf("the call is too large to review; the limit is %d bytes of arguments", MaxReviewSize)
	}
	if req.Unread.Arguments != "" {
		q.obstacle = "the call cannot be reviewed: " + req.Unread.Arguments
	}
	if q.obstacle != "" {
		return q, nil
	}
	call := fmt.Appendf(nil, "deadbolt-request-v1\x00%s\x00%s\x00%s\x00%d\x00%s", req.Run, req.Tool, dest, costOf(req, f.line), q.arguments)
	if f.rules.ask != nil { // the same words are another command in another folder
		call = fmt.Appendf(call, "\x00%s\x00%s", req.Kind, req.Dir)
	}
	q.fingerprint = chain.Sum(call).String()
	if !run.Asked {
		return q, nil
	}
	requests, err := v.Requests(run.ID)
	for _, r := range requests {
		switch {
		case r.Expires <= v.now.Wall:
			q.expired = append(q.expired, r.ID)
		case r.Fingerprint == q.fingerprint:
			q.request = r
		case r.State == string(Pending):
			q.pending++
		}
	}
	return q, err
}

// ask leaves a request for a denied call, or finds the one that it shares.
func (t *txn) ask(run *store.Run, req *attempt, cost Money, q *question, d *Decision) {
	t.changes.DropRequests = append(t.changes.DropRequests, q.expired...)
	if r := q.request; r != nil && r.State == string(Approved) { // but its grant was revoked
		t.changes.DropRequests, q.request = append(t.changes.DropRequests, r.ID), nil
	}
	switch {
	case q.obstacle != "":
		d.Note = q.obstacle
	case q.request != nil:
		d.RequestID, d.Note = q.request.ID, refusal(q.request)
	case q.pending >= MaxPending:
		d.Note = fmt.Sprintf("run %s has %d requests waiting for an operator, which is the limit", run.ID, MaxPending)
	default:
		r := &store.Request{
			ID: shortID("req-"), Run: run.ID, Tool: req.Tool, Dest: req.Dest, Cost: int64(cost),
			Fingerprint: q.fingerprint, Arguments: q.arguments, Size: len(q.arguments),
			State: string(Pending), Created: t.now.Wall, Expires: t.now.Wall + RequestTTL.Milliseconds(),
		}
		d.RequestID, d.NewRequest = r.ID, true
		t.changes.Requests = append(t.changes.Requests, r)
		run.Asked = true
		t.save(run)
		t.write(run, evidence.Request, payload{RequestID: r.ID, Tool: r.Tool}, store.Record{Note: callNote(req.ID, "")})
		t.announce(run)
	}
}

func refusal(r *store.Request) string {
	switch {
	case r.State != string(Refused):
		return ""
	case r.Reason == "":
		return "an operator refused this call"
	}
	return "an operator refused this call: " + r.Reason
}

// sweepRequests erases those of a run's requests that nobody can use any more.
func (t *txn) sweepRequests(run *store.Run) error {
	if !run.Asked {
		return nil
	}
	requests, err := t.Requests(run.ID)
	left := len(requests)
	for _, r := range requests {
		if r.Expires <= t.now.Wall || over(run, t.now) != "" {
			t.changes.DropRequests, left = append(t.changes.DropRequests, r.ID), left-1
		}
	}
	if left == 0 && err == nil {
		run.Asked = false
		t.save(run)
	}
	return err
}

// current returns the requests that still count, and the ids of the others.
func (v *view) current() (current []*store.Request, stale []string, err error) {
	requests, err := v.Requests("")
	for _, r := range requests {
		switch code, err := v.requestOver(r); {
		case errors.As(err, new(*store.Damage)): // it cannot be answered, but the others can
		case err != nil:
			return nil, nil, err
		case code == "":
			current = append(current, r)
		default:
			stale = append(stale, r.ID)
		}
	}
	return current, stale, err
}

// requestOver returns how r's run has ended, or not_found if r has expired.
func (v *view) requestOver(r *store.Request) (Code, error) {
	line, err := v.ancestry(v.existing(r.Run))
	if err != nil {
		return "", err
	}
	code, _ := overAbove(line, v.now)
	if code == "" && r.Expires <= v.now.Wall {
		code = CodeNotFound
	}
	return code, nil
}

func (t *txn) sweepInbox() error {
	_, stale, err := t.current()
	t.changes.DropRequests = append(t.changes.DropRequests, stale...)
	return err
}

// Inbox lists the requests that wait for an answer, oldest first and without
// their arguments: those of one run and its descendants, or with "" those of all.
func (g *Gate) Inbox(ctx context.Context, under string) (list []InboxRequest, err error) {
	var stale []string
	err = g.view(ctx, func(v *view) (err error) {
		var current []*store.Request
		current, stale, err = v.current()
		for _, r := range current {
			line, _ := v.lineage(v.runs[r.Run]) // current has loaded it
			if r.State == string(Pending) && (under == "" || slices.Contains(idsOf(line), under)) {
				list = append(list, publicRequest(r))
			}
		}
		return err
	})
	slices.SortStableFunc(list, func(a, b InboxRequest) int { return a.CreatedAt.Compare(b.CreatedAt) }) // a rewritten row moves
	if len(stale) > 0 {
		// Nobody was there to erase the requests of a run that just ran out.
		// The listing is right whether or not this works.
		ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		_ = g.update(ctx, store.Routine, (*txn).sweepInbox)
	}
	return list, err
}

// InboxRequest returns one request with its arguments, or ErrNotFound.
func (g *Gate) InboxRequest(ctx context.Context, id string) (request InboxRequest, err error) {
	err = g.view(ctx, func(v *view) error {
		r, err := v.request(id)
		if err == nil {
			request = publicRequest(r)
		}
		return err
	})
	return request, err
}

func (v *view) request(id string) (*store.Request, error) {
	if err := checkToken("request id", id); err != nil {
		return nil, err
	}
	r, err := v.Request(id)
	code := CodeNotFound
	if r != nil {
		code, err = v.requestOver(r)
	}
	if code != "" || err != nil {
		return nil, cmp.Or[error](err, errorf(CodeNotFound,
			"there is no request %s: it was used or has expired, or its run has ended; 'deadbolt pending' lists those that wait", id))
	}
	return r, nil
}

// ApproveRequest grants one call that is identical to the request's, within
// AnswerTTL. It runs nothing: the call must be made again, or be held by Await.
// Approving twice grants no second call, and a refusal can be overruled.
func (g *Gate) ApproveRequest(ctx context.Context, id string) (InboxRequest, error) {
	return g.answer(ctx, id, Approved, func(t *txn, run *store.Run, r *store.Request) error {
		grant := &store.Grant{Run: r.Run, Nonce: r.ID, Tool: r.Tool, Fingerprint: r.Fingerprint, Expires: r.Expires}
		if old, err := t.Grant(r.Run, r.ID); old != nil || err != nil {
			return cmp.Or[error](err, errorf(CodeBadRequest, "the approval of request %s was withdrawn, and cannot be given again", id))
		}
		r.Reason = ""
		return t.grant(run, grant)
	})
}

// DenyRequest refuses a request, and withdraws its approval if that is unused.
// For AnswerTTL, repeats of the call are told the reason and ask nobody.
func (g *Gate) DenyRequest(ctx context.Context, id, reason string) (InboxRequest, error) {
	return g.answer(ctx, id, Refused, func(t *txn, run *store.Run, r *store.Request) error {
		r.Reason = text.Shorten(reason, maxReason)
		t.write(run, evidence.RequestDeny, payload{RequestID: r.ID, Tool: r.Tool}, store.Record{Note: r.Reason})
		if r.State == string(Approved) {
			return t.revokeGrant(run, r.ID)
		}
		return nil
	})
}

func (g *Gate) answer(ctx context.Context, id string, to Answer, apply func(*txn, *store.Run, *store.Request) error) (InboxRequest, error) {
	var request InboxRequest
	err := g.update(ctx, store.Urgent, func(t *txn) error {
		r, err := t.request(id)
		if err != nil {
			return err
		}
		t.changes.Sync = true
		unchanged := r.State == string(to)
		if !unchanged {
			run := t.runs[r.Run]
			r.Arguments, r.Expires = nil, t.now.Wall+AnswerTTL.Milliseconds()
			if err := apply(t, run, r); err != nil {
				return err
			}
			r.State = string(to)
			t.changes.Requests = append(t.changes.Requests, r)
			t.announce(run)
		}
		request = publicRequest(r)
		request.Unchanged = unchanged
		return nil
	})
	if err != nil {
		return InboxRequest{}, err
	}
	return request, nil
}

func publicRequest(r *store.Request) InboxRequest {
	return InboxRequest{
		ID: r.ID, Run: r.Run, Tool: r.Tool, Dest: r.Dest, Cost: Money(r.Cost), Arguments: r.Arguments, ArgumentsSize: r.Size,
		State: Answer(r.State), Reason: r.Reason, CreatedAt: timeOf(r.Created), ExpiresAt: timeOf(r.Expires),
	}
}
