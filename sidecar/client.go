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
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// Client asks a sidecar for admissions. It fails closed, keeps its connections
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
	var scoped bool
	if c.AdmissionToken, scoped = os.LookupEnv("DEADBOLT_ADMISSION_TOKEN"); !scoped {
		c.Token = os.Getenv("DEADBOLT_TOKEN")
	}
	return c
}

// Close closes the connections that the client has kept. It can still be used.
func (c *Client) Close() error {
	c.transport().CloseIdleConnections()
	return nil
}

// Admit is [admission.Gate.Admit] through the sidecar: an error always comes
// with a denial. It is never held for an approval, and gives up after ten
// seconds.
func (c *Client) Admit(ctx context.Context, request admission.Request) (admission.Decision, error) {
	return c.admit(ctx, request, url.Values{}, callTimeout)
}

// awaitMargin lets the server end a wait before the client does. If the client
// hung up at the moment of an approval, that approval would be used for nothing.
const awaitMargin = 250 * time.Millisecond

// Await waits for an operator to answer the request that denied names, and
// returns a fresh decision on the same call. It returns the denial, and no
// error, if there is nothing to wait for, or no approval wait applies, or
// that wait or ctx runs out. An approval that comes later is left unused.
func (c *Client) Await(ctx context.Context, request admission.Request, denied admission.Decision) (admission.Decision, error) {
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
	decision, err := c.admit(ctx, request, query, wait+callTimeout)
	if err != nil && ctx.Err() != nil {
		return denied, nil
	}
	return decision, err
}

func (c *Client) admit(ctx context.Context, request admission.Request, query url.Values, timeout time.Duration) (admission.Decision, error) {
	target, body, err := c.encode(request, query)
	var reply decisionBody
	var header http.Header
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err == nil {
		header, err = c.post(ctx, target, http.Header{}, body, &reply)
	}
	switch {
	case err != nil:
	case reply == decisionBody{Decision: "allow"}:
		return admission.Decision{Allowed: true}, nil
	case reply.Decision != "deny" || !admission.ValidToken(string(reply.Code)):
		err = unavailablef("the sidecar's reply is not a decision")
	case reply.Code == admission.CodeUnavailable:
		err = unavailablef("%s", cmp.Or(causeIn(header), "the sidecar cannot use its store"))
	default:
		return admission.Decision{Code: reply.Code, RequestID: reply.RequestID, Note: reply.Note}, nil
	}
	return admission.Decision{Code: codeOf(err)}, err
}

// Dispatch calls f if request is allowed, and returns f's error. Otherwise it
// returns Admit's error, or one that matches [admission.ErrDenied]. In a run
// with an approval wait, it waits for the operator.
func (c *Client) Dispatch(ctx context.Context, request admission.Request, f func(context.Context) error) error {
	return Dispatch(ctx, c, request, f)
}

// DispatchAction is Dispatch for an exact action. f is given the arguments
// that were approved, in canonical form, and should act on no others.
func (c *Client) DispatchAction(ctx context.Context, action *admission.Action, f func(ctx context.Context, arguments []byte) error) error {
	canonical, err := action.Canonical()
	if err != nil {
		return err
	}
	// A copy, so that what runs is what was admitted, whatever the caller changes.
	if action, err = admission.ParseAction(canonical); err != nil {
		return err
	}
	return c.Dispatch(ctx, admission.Request{Action: action}, func(ctx context.Context) error { return f(ctx, action.Arguments) })
}

// Standing is as in [Gate].
func (c *Client) Standing(ctx context.Context, run string) (admission.Standing, error) {
	return c.Watch(ctx, run, admission.Standing{})
}

// Changes is as in [Gate]. It rides out a sidecar that is away for a while.
func (c *Client) Changes(ctx context.Context, run string) (<-chan struct{}, error) {
	changed := make(chan struct{}, 1)
	go func() {
		var seen admission.Standing
		for ctx.Err() == nil && seen.Over == "" {
			standing, err := c.Watch(ctx, run, seen)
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

// Watch returns the standing of run as soon as it differs from seen in more
// than its count of calls, or else after five seconds. A zero seen differs from
// every standing.
func (c *Client) Watch(ctx context.Context, run string, seen admission.Standing) (admission.Standing, error) {
	body, err := json.Marshal(watchBody{Run: c.name(run), Seen: seen})
	if err != nil {
		return admission.Standing{}, badRequestf("%v", err)
	}
	var standing admission.Standing
	ctx, cancel := context.WithTimeout(ctx, watchTimeout+ioTimeout)
	defer cancel()
	if _, err := c.post(ctx, "/watch", http.Header{}, body, &standing); err != nil {
		return admission.Standing{}, err
	}
	if standing.Store == "" {
		return admission.Standing{}, unavailablef("the sidecar's reply is not a standing")
	}
	return standing, nil
}

func (c *Client) name(run string) optional[string] {
	run = cmp.Or(run, c.Run)
	return optional[string]{run, run != ""}
}

func (c *Client) encode(request admission.Request, query url.Values) (target string, body []byte, err error) {
	target = "/admit"
	if request.MCP {
		target = "/admit-mcp"
	}
	if request.DestUnknown {
		query.Set("dest", "unknown")
	}
	if request.Action == nil {
		body, err = c.encodePlain(request)
	} else {
		target += "-action"
		if request.CostUnknown {
			query.Set("cost_usd", unknownCost)
		} else if request.Cost != 0 {
			query.Set("cost_usd", request.Cost.String())
		}
		body, err = request.Action.Canonical()
	}
	if len(query) > 0 {
		target += "?" + query.Encode()
	}
	return target, body, err
}

// maxSentArguments leaves room in a request for the head and the other members.
const maxSentArguments = 60_000

func (c *Client) encodePlain(request admission.Request) ([]byte, error) {
	body := admitBody{
		Run: c.name(request.Run), Tool: some(request.Tool), Dest: request.Dest,
		Cost: optional[admission.Money]{request.Cost, request.Cost != 0}, CostUnknown: request.CostUnknown,
		ArgumentsTooLarge: request.ArgumentsTooLarge,
	}
	// Arguments matter only to a call that needs approval, so those that cannot
	// travel must not fail any other.
	if arguments := jsontext.Value(request.Arguments); len(arguments) > 0 {
		if len(arguments) <= maxSentArguments && arguments.IsValid() {
			body.Arguments = arguments
		} else {
			body.ArgumentsTooLarge = true
		}
	}
	encoded, err := json.Marshal(&body)
	if err != nil {
		return nil, badRequestf("the request cannot be sent as JSON: %v", err)
	}
	return encoded, nil
}
