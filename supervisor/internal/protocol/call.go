package protocol

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// A Call is one request to a supervisor's control socket.
type Call struct {
	Link   *launch.Link
	detach func() bool
}

// Dial sends req. The call ends with ctx.
func Dial(ctx context.Context, socket string, req Request) (*Call, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket, Net: "unix"})
	if err != nil {
		return nil, err
	}
	c := &Call{launch.NewLink(conn, MaxMessage), context.AfterFunc(ctx, func() { conn.Close() })}
	c.Allow(Timeout)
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

func (c *Call) Receive() (r Reply, err error) {
	if err := c.Link.Receive(&r); err != nil {
		return r, fmt.Errorf("the supervisor does not answer: %w", err)
	}
	return r, r.Err.AsError()
}

func (c *Call) Close() {
	c.detach()
	c.Link.Close()
}

func DialEnclosing(ctx context.Context, gateSocket string, req Request) (*Call, error) {
	c, err := Dial(ctx, registry.ControlSocketOf(gateSocket), req)
	if err != nil {
		return nil, fmt.Errorf("this process is inside a run whose supervisor cannot be reached: %w", err)
	}
	return c, nil
}

func CallEnclosing(ctx context.Context, gateSocket string, req Request) (Reply, error) {
	c, err := DialEnclosing(ctx, gateSocket, req)
	if err != nil {
		return Reply{}, err
	}
	defer c.Close()
	return c.Receive()
}
