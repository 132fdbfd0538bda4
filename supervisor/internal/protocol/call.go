package protocol

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Call is one request to a supervisor's control socket.
type Call struct {
	Link   *launch.Link
	detach func() bool
}

// Dial sends req to a control socket. The call ends with ctx.
func Dial(ctx context.Context, socket string, req Request) (*Call, error) {
	conn, err := registry.Dial(ctx, socket)
	if err != nil {
		return nil, err
	}
	c := &Call{launch.NewLink(conn, MaxMessage), context.AfterFunc(ctx, func() { conn.Close() })}
	c.Allow(Timeout)
	req.Version = Version
	if err := c.Link.Send(req); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Allow sets how long the supervisor may take from now on.
func (c *Call) Allow(d time.Duration) {
	_ = c.Link.SetDeadline(time.Now().Add(d)) // if it is closed, the next read says so
}

// Receive returns the next reply, and the error that it holds.
func (c *Call) Receive() (r Reply, err error) {
	if err := c.Link.Receive(&r); err != nil {
		return r, fmt.Errorf("the supervisor does not answer: %w", err)
	}
	return r, r.Err.AsError()
}

// Report returns the answer to Await, or nil if there is no call or no answer yet.
func (c *Call) Report() *outcome.Report {
	if c == nil {
		return nil
	}
	c.Allow(time.Second)
	r, _ := c.Receive()
	return r.Report
}

// Close ends the call.
func (c *Call) Close() {
	c.detach()
	c.Link.Close()
}

// DialParent is [Dial] for the supervisor of a run that this process is inside.
func DialParent(ctx context.Context, gateSocket string, req Request) (*Call, error) {
	if req.Claim != nil {
		if err := checkUnderstood(ctx, gateSocket, req.Claim); err != nil {
			return nil, err
		}
	}
	c, err := Dial(ctx, registry.ControlSocketOf(gateSocket), req)
	if err != nil {
		return nil, fmt.Errorf("this process is inside a run whose supervisor cannot be reached: %w", err)
	}
	return c, nil
}

// CallParent is [DialParent] for a request that has one reply.
func CallParent(ctx context.Context, gateSocket string, req Request) (Reply, error) {
	c, err := DialParent(ctx, gateSocket, req)
	if err != nil {
		return Reply{}, err
	}
	defer c.Close()
	return c.Receive()
}

// firstLimits are the members of a policy that version 0 knows.
var firstLimits = []string{"tools", "dest", "offline_tools", "irreversible", "spend_cap", "max_calls", "prices"}

// checkUnderstood fails if the supervisor would ignore one of the claim's limits.
func checkUnderstood(ctx context.Context, gateSocket string, claim *admission.Claim) error {
	limits := map[string]any{}
	if claim.Singleton {
		limits["singleton"] = true
	}
	encoded, err := json.Marshal(claim.Policy)
	if err == nil {
		err = json.Unmarshal(encoded, &limits)
	}
	for name := range limits {
		if slices.Contains(firstLimits, name) {
			continue
		}
		r, err := CallParent(ctx, gateSocket, Request{Who: true})
		if err == nil && r.Version == 0 {
			err = fmt.Errorf("the enclosing run was started by an older deadbolt, which cannot enforce %q", name)
		}
		return err
	}
	return err
}

// GateClient returns a client for a supervisor's gate socket, which it reaches
// even if the socket's file is missing.
func GateClient(socket string) *sidecar.Client {
	dial := func(ctx context.Context, _, address string) (net.Conn, error) { return registry.Dial(ctx, address) }
	return &sidecar.Client{Address: socket, Dial: dial}
}
