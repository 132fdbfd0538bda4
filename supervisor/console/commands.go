package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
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
	Done      string   `json:"done,omitzero"`
	Unchanged bool     `json:"unchanged,omitzero"` // Done says why there was nothing to do
	Error     string   `json:"error,omitzero"`
	Stops     []string `json:"stops"`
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

func resultOf(done string, err error) result {
	if err != nil {
		return result{Error: admission.Printable(err.Error())}
	}
	return result{Done: done}
}

// summaries says how each tree was stopped, under its run's name.
func summaries(stops []supervisor.Report) (lines []string) {
	for _, report := range stops {
		report.ID = cmp.Or(report.Name, report.ID)
		lines = append(lines, report.Summary())
	}
	return lines
}

// unless replaces the words of a success that changed nothing.
func (r result) unless(unchanged bool, why string) result {
	if unchanged && r.Error == "" {
		r.Done, r.Unchanged = "Nothing changed: "+why+".", true
	}
	return r
}

func (c *Console) approve(ctx context.Context, o order) result {
	request, err := c.config.Gate.InboxRequest(ctx, o.ID)
	if err == nil && request.State == admission.Refused { // by someone else, since the page showed it
		err = errors.New("the request has just been denied; 'deadbolt approve " + request.ID + "' overrules that")
	}
	if err != nil {
		return resultOf("", err)
	}
	answered, err := c.config.Gate.ApproveRequest(ctx, o.ID)
	return c.resultOfAnswer(ctx, answered, request.HoldOver(), err)
}

func (c *Console) deny(ctx context.Context, o order) result {
	answered, err := c.config.Gate.DenyRequest(ctx, o.ID, o.Reason)
	return c.resultOfAnswer(ctx, answered, false, err)
}

func (c *Console) resultOfAnswer(ctx context.Context, answered admission.InboxRequest, holdOver bool, err error) result {
	if err != nil {
		return resultOf("", err)
	}
	return result{Done: digest.Answered(c.nameOf(ctx, answered.Run), answered, holdOver), Unchanged: answered.Unchanged}
}

func (c *Console) pause(ctx context.Context, o order) result {
	before, _ := c.config.Gate.Run(ctx, o.ID) // any failure is the pause's too
	name := cmp.Or(before.Name, o.ID)
	return c.apply(ctx, o.ID, c.config.Gate.Pause, "Paused "+name+".").unless(before.Paused, name+" was paused already")
}

func (c *Console) resume(ctx context.Context, o order) result { return c.lift(ctx, o.ID, true) }
func (c *Console) unclip(ctx context.Context, o order) result { return c.lift(ctx, o.ID, false) }

func (c *Console) lift(ctx context.Context, id string, keepClips bool) result {
	var lifted admission.Lifted
	r := c.apply(ctx, id, func(ctx context.Context, id string) (err error) {
		lifted, err = c.config.Gate.Operator().Resume(ctx, id, keepClips)
		return err
	}, "")
	if r.Error == "" {
		r.Done, r.Unchanged = digest.Resumed(c.nameOf(ctx, id), lifted), !lifted.Pause && len(lifted.Clips) == 0
	}
	return r
}

// apply reports a change once the run's processes have followed it.
func (c *Console) apply(ctx context.Context, id string, change control.Change, done string) result {
	applied := control.Apply(ctx, c.config.Gate, id, change)
	r := resultOf(done, applied.Err)
	r.Stops = append(summaries(applied.Stopped), applied.Elsewhere...)
	return r
}

func (c *Console) kill(ctx context.Context, o order) result {
	stop, err := supervisor.Kill(ctx, c.config.Gate.Paths(), supervisor.Target{ID: o.ID, Now: o.Now})
	name := c.nameOf(ctx, o.ID) // only now, as a kill must not wait for the store
	return resultOfStop("Killed "+name+".", stop, err).unless(!stop.Changed(), name+" had ended already")
}

func (c *Console) halt(ctx context.Context, o order) result {
	stop, err := supervisor.Kill(ctx, c.config.Gate.Paths(), supervisor.Target{Halt: true, HaltReason: o.Reason, Now: o.Now})
	if !stop.Changed() {
		return resultOfStop("Halted: no run was live, and none can start.", stop, err)
	}
	return resultOfStop("Halted: every run is killed, and none can start.", stop, err)
}

func resultOfStop(done string, stop outcome.Stop, err error) result {
	r := resultOf(done, err)
	r.Stops = summaries(stop.Trees)
	for _, run := range stop.Silent {
		r.Stops = append(r.Stops, "run "+run.ID+": no answer from host "+admission.Printable(run.Host))
	}
	return r
}

func (c *Console) rearm(ctx context.Context, _ order) result {
	before, err := c.config.Gate.Operator().Info(ctx)
	if err == nil && before.Halted {
		err = c.config.Gate.Operator().Rearm(ctx)
	}
	return resultOf("Rearmed: runs can start again.", err).unless(!before.Halted, "the gate was not halted")
}
