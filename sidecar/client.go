package sidecar

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Client is the [Gate] behind a socket. It fails closed, keeps its connections
// for the next call, and never sends a request twice. Its methods may be called
// concurrently; set its fields before the first.
//
// Every error is an [*admission.Error]. A sidecar that cannot be reached, or
// whose reply cannot be read, gives [admission.ErrUnavailable].
type Client struct {
	// Address is as for [CheckAddress]. If empty, it is DefaultAddress.
	Address string
	// Run is the run of a request that names none. If that is empty too, a
	// run's private socket takes the run that this process is inside.
	Run string
	// AdmissionToken is a credential of one run. If it is empty, Token, the
	// operator's, is sent; and if that is empty too, no secret is.
	AdmissionToken string
	Token          string
	// ApprovalWait is how long Await waits in a run that has no wait of its own.
	ApprovalWait time.Duration
	// Dial, if set, makes each connection in place of a [net.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	once        sync.Once
	connections *http.Transport
}

// ClientFromEnv returns a client configured by DEADBOLT_SOCK, DEADBOLT_AGENT,
// DEADBOLT_ADMISSION_TOKEN and DEADBOLT_TOKEN. If the admission token is set
// at all, even to nothing, the operator's is not used.
func ClientFromEnv() *Client {
	c := &Client{Address: os.Getenv("DEADBOLT_SOCK"), Run: os.Getenv("DEADBOLT_AGENT")}
	token, scoped := os.LookupEnv("DEADBOLT_ADMISSION_TOKEN")
	c.AdmissionToken = token
	if !scoped {
		c.Token = os.Getenv("DEADBOLT_TOKEN")
	}
	return c
}

// Close closes the connections that the client has kept. It can still be used.
func (c *Client) Close() error {
	c.transport().CloseIdleConnections()
	return nil
}

// Admit is as in [Gate]. It gives up after ten seconds.
func (c *Client) Admit(ctx context.Context, call policy.Call) (admission.Decision, error) {
	return c.admit(ctx, call, url.Values{}, callTimeout)
}

// awaitMargin lets the server end a wait before the client does. If the client
// hung up at the moment of an approval, that approval would be used for nothing.
const awaitMargin = 250 * time.Millisecond

// Await is as in [Gate].
func (c *Client) Await(ctx context.Context, call policy.Call, denied admission.Decision) (admission.Decision, error) {
	if !denied.Waiting() {
		return denied, nil
	}
	wait := admission.MaxTTL
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, max(time.Until(deadline)-awaitMargin, 0))
	}
	query := url.Values{"await": {denied.RequestID}, "wait_ms": {strconv.FormatInt(wait.Milliseconds(), 10)}}
	if c.ApprovalWait > 0 {
		query.Set("hold_ms", strconv.FormatInt(c.ApprovalWait.Milliseconds(), 10))
	}
	call.ID = cmp.Or(call.ID, denied.CallID)
	decision, err := c.admit(ctx, call, query, wait+callTimeout)
	if err != nil && ctx.Err() != nil {
		return denied, nil
	}
	if decision.RequestID == denied.RequestID { // a server that does not wait repeats only the request
		decision.Rule = denied.Rule
	}
	return decision, err
}

func (c *Client) admit(ctx context.Context, call policy.Call, query url.Values, timeout time.Duration) (admission.Decision, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	call.Run = cmp.Or(call.Run, c.Run)
	target, header, body, err := encodeCall(call, query)
	if len(query) > 0 {
		target += "?" + query.Encode()
	}
	var answer decisionBody
	if err == nil {
		header, err = c.post(ctx, target, header, body, &answer)
	}
	switch {
	case err != nil:
	case answer == decisionBody{Decision: "allow"}:
		return admission.Decision{Allowed: true, CallID: header.Get(callIDHeader), Recorded: header.Get(recordedHeader) != ""}, nil
	case answer.Decision != "deny" || !admission.ValidToken(string(answer.Code)):
		err = unavailablef("the sidecar's reply is not a decision")
	case answer.Code == admission.CodeUnavailable:
		err = unavailablef("%s", cmp.Or(causeIn(header), "the sidecar cannot use its store"))
	default:
		id := header.Get(callIDHeader)
		return admission.Decision{Code: answer.Code, CallID: id, RequestID: answer.RequestID, Note: answer.Note, Rule: answer.Rule}, nil
	}
	return admission.Decision{Code: codeOf(err)}, err
}

// Dispatch calls f if call is allowed, and returns f's error. Otherwise it
// returns Admit's error, or one that matches [admission.ErrDenied]. Where an
// approval wait applies, it waits for the operator.
func (c *Client) Dispatch(ctx context.Context, call policy.Call, f func(context.Context) error) error {
	decision, err := c.Admit(ctx, call)
	if err == nil {
		decision, err = c.Await(ctx, call, decision)
	}
	if err := cmp.Or(err, decision.Err()); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return unavailablef("%w", ctx.Err())
	}
	return f(ctx)
}

// DispatchAction is Dispatch for an exact action. f is given the arguments
// that were approved, in canonical form, and should act on no others.
func (c *Client) DispatchAction(ctx context.Context, action *policy.Action, f func(context.Context, []byte) error) error {
	// A copy, so that what runs is what was admitted, whatever the caller changes.
	action, _, err := action.Checked()
	if err != nil {
		return err
	}
	return c.Dispatch(ctx, policy.Call{Action: action}, func(ctx context.Context) error { return f(ctx, action.Arguments) })
}

// Standing is as in [Gate].
func (c *Client) Standing(ctx context.Context, run string) (admission.Standing, error) {
	return c.nextStanding(ctx, run, admission.Standing{})
}

// Watch is as in [Gate]. It rides out a sidecar that is away for a while.
func (c *Client) Watch(ctx context.Context, run string) (<-chan struct{}, error) {
	changed := make(chan struct{}, 1)
	go func() {
		var seen admission.Standing
		for ctx.Err() == nil && seen.Over == "" {
			standing, err := c.nextStanding(ctx, run, seen)
			if err != nil {
				time.Sleep(recheckInterval) // the watcher's own call of Standing reports the failure
				continue
			}
			seen = standing
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	}()
	return changed, nil
}

// nextStanding returns the standing of run as soon as it differs from seen, or
// else after watchTimeout. A zero seen differs from every standing.
func (c *Client) nextStanding(ctx context.Context, run string, seen admission.Standing) (admission.Standing, error) {
	var standing admission.Standing
	seen.Deny, seen.Ask = nil, nil // they are not compared, and may not fit in a request
	_, err := c.ask(ctx, "/watch", watchBody{Run: c.name(run), Seen: seen}, &standing)
	if err == nil && standing.Store == "" {
		err = unavailablef("the sidecar's reply is not a standing")
	}
	return standing, err
}

// Unanswered is as in [Gate].
func (c *Client) Unanswered(ctx context.Context, run string, calls map[string]int64) error {
	return c.tell(ctx, "/unanswered", unansweredBody{Run: c.name(run), Calls: some(calls)})
}

// Withhold is as in [Gate].
func (c *Client) Withhold(ctx context.Context, run, tool, callID string) error {
	return c.tell(ctx, "/withheld", withheldBody{Run: c.name(run), Tool: tool, CallID: callID})
}

// tell posts to a route whose reply says only whether it succeeded.
func (c *Client) tell(ctx context.Context, path string, body any) error {
	var answer struct {
		OK   bool           `json:"ok"`
		Code admission.Code `json:"code"`
	}
	header, err := c.ask(ctx, path, body, &answer)
	if err == nil && !answer.OK {
		return &admission.Error{Code: cmp.Or(answer.Code, admission.CodeUnavailable), Message: causeIn(header)}
	}
	return err
}

func (c *Client) ask(ctx context.Context, path string, body, result any) (http.Header, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, badRequestf("%v", err)
	}
	ctx, cancel := context.WithTimeout(ctx, max(callTimeout, watchTimeout+ioTimeout))
	defer cancel()
	return c.post(ctx, path, http.Header{}, encoded, result)
}

func (c *Client) name(run string) optional[string] { return unlessEmpty(cmp.Or(run, c.Run)) }
