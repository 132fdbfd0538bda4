package console

import (
	"context"
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

const maxOrder = 16 << 10

// An order is the body of a command.
type order struct {
	ID     string `json:"id"`     // of a request or a run
	Reason string `json:"reason"` // for deny and halt
	Now    bool   `json:"now"`    // for kill and halt: skip the grace
}

// A result says what a command did. A kill can stop trees and still fail.
type result struct {
	Done  string   `json:"done,omitzero"`
	Error string   `json:"error,omitzero"`
	Stops []string `json:"stops"`
}

func (c *Console) command(f func(context.Context, order) result) http.Handler {
	return c.private(func(r *http.Request) (any, error) {
		var o order
		err := json.UnmarshalRead(http.MaxBytesReader(nil, r.Body, maxOrder), &o, json.RejectUnknownMembers(true))
		if err != nil {
			text := fmt.Sprintf("the body must be a JSON object of up to %d bytes: %v", maxOrder, err)
			return nil, &admission.Error{Code: admission.CodeBadRequest, Message: text}
		}
		// Closing the page must not leave a kill half done.
		return f(context.WithoutCancel(r.Context()), o), nil
	})
}

func resultOf(done string, stops []supervisor.Report, err error) (r result) {
	if err == nil {
		r.Done = done
	} else {
		r.Error = admission.Printable(err.Error())
	}
	for _, report := range stops {
		r.Stops = append(r.Stops, report.Summary())
	}
	return r
}

func (c *Console) approve(ctx context.Context, o order) result {
	request, err := c.config.Gate.ApproveRequest(ctx, o.ID)
	return resultOf(fmt.Sprintf("Approved one call of %s for %s.", request.Tool, request.Run), nil, err)
}

func (c *Console) deny(ctx context.Context, o order) result {
	request, err := c.config.Gate.DenyRequest(ctx, o.ID, o.Reason)
	return resultOf(fmt.Sprintf("Denied %s for %s.", request.Tool, request.Run), nil, err)
}

func (c *Console) pause(ctx context.Context, o order) result {
	return c.apply(ctx, "Paused", o.ID, c.config.Gate.Pause)
}

func (c *Console) resume(ctx context.Context, o order) result {
	return c.apply(ctx, "Resumed", o.ID, c.config.Gate.Resume)
}

// apply reports a change once the run's processes have followed it.
func (c *Console) apply(ctx context.Context, done, id string, change control.Change) result {
	applied := control.Apply(ctx, c.config.Gate, id, change)
	r := resultOf(done+" "+id+".", applied.Stopped, applied.Err)
	r.Stops = append(r.Stops, applied.Elsewhere...)
	return r
}

func (c *Console) kill(ctx context.Context, o order) result {
	return c.stop(ctx, "Killed "+o.ID+".", supervisor.Target{ID: o.ID, Now: o.Now})
}

func (c *Console) halt(ctx context.Context, o order) result {
	return c.stop(ctx, "Halted: every run is killed, and none can start.", supervisor.Target{Halt: true, HaltReason: o.Reason, Now: o.Now})
}

func (c *Console) stop(ctx context.Context, done string, target supervisor.Target) result {
	stop, err := supervisor.Kill(ctx, c.config.Gate.Paths(), target)
	r := resultOf(done, stop.Trees, err)
	for _, run := range stop.Silent {
		r.Stops = append(r.Stops, "run "+run.ID+": no answer from host "+admission.Printable(run.Host))
	}
	return r
}

func (c *Console) rearm(ctx context.Context, _ order) result {
	return resultOf("Rearmed: runs can start again.", nil, c.config.Gate.Operator().Rearm(ctx))
}
