// Package stoptree stops another process's tree: through its supervisor, or by
// force if that does not answer.
package stoptree

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

const (
	// AnswerWithin is how long a supervisor has to show that it is alive.
	AnswerWithin = time.Second
	// StopWithin is how long a stop may take beyond its grace: the patience
	// with killed processes, and then with the store.
	StopWithin = 35 * time.Second
)

func GraceOf(e registry.Entry) time.Duration { return time.Duration(e.Grace) * time.Millisecond }

// Ask sends a request that a supervisor acknowledges first and answers later.
func Ask(ctx context.Context, e registry.Entry, req protocol.Request, sent func()) (protocol.Reply, error) {
	c, err := protocol.Dial(ctx, e.ControlSocket(), req)
	sent()
	if err != nil {
		return protocol.Reply{}, err
	}
	defer c.Close()
	if e.Supervisor.Stopped() {
		return protocol.Reply{}, errors.New("the supervisor is stopped")
	}
	if req.Stop != nil {
		c.Allow(AnswerWithin)
	}
	if _, err := c.Receive(); err != nil {
		return protocol.Reply{}, err
	}
	c.Allow(GraceOf(e) + StopWithin)
	return c.Receive()
}

// Stop stops a tree that is in the registry, through its supervisor if that
// answers. It calls told once the request is on its way, and reports whether
// the tree's own processes have recorded the end.
func Stop(ctx context.Context, e registry.Entry, end protocol.Ending, told func()) (report outcome.Report, recorded bool) {
	if r, err := Ask(ctx, e, protocol.Request{Stop: &end}, told); err == nil && r.Report != nil {
		return *r.Report, true
	}
	// An entry is withdrawn once nothing more can be done about its tree.
	withdrawn := func(patience time.Duration) bool {
		for limit := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
			helped := e.Guard.Alive() && !e.Guard.Stopped() && !e.Supervisor.Alive()
			var open bool
			if e, open = e.Reload(); !open {
				return true
			} else if !helped || time.Now().After(limit) {
				return false
			}
		}
	}
	patience := GraceOf(e) + AnswerWithin // a guard that has taken over is at work
	if end.Now {
		patience = 0
	}
	if !withdrawn(patience) {
		report = Force(ctx, e, end)
		dying := time.Now().Add(AnswerWithin)
		for e.Supervisor.Alive() && time.Now().Before(dying) {
			time.Sleep(time.Millisecond)
		}
		if !withdrawn(2 * AnswerWithin) {
			return report, false
		}
	}
	if kept, err := outcome.DecodeReport(e.Outcome); err == nil {
		return kept, true
	}
	report.ID, report.Name, report.Host, report.Survivors, report.Inferred = e.Run, e.Name, e.Host, nil, !e.Attached
	report.Containment, report.Proved = e.Tree.Containment, e.Tree.Containment != procgroup.Group
	protocol.Conclude(&report, end)
	return report, true
}

// Force stops a tree from outside, because its supervisor does not.
func Force(ctx context.Context, e registry.Entry, end protocol.Ending) outcome.Report {
	report := outcome.Report{ID: e.Run, Name: e.Name, Host: e.Host, Containment: e.Tree.Containment, StoppingAt: time.Now().UTC()}
	switch {
	case e.Rebooted():
		report.Proved, end.Detail = true, "the host has restarted since the run began"
	case e.Foreign():
		report.Containment, end.Detail = "", "its supervisor is on another host or in another PID namespace, and did not answer"
	default:
		end.Detail = "its supervisor did not answer"
		if e.Lost() {
			end.Detail = "its guard and its supervisor had both died"
		}
		grace := GraceOf(e)
		if end.Now {
			grace = 0
		}
		// Stopped, it can restart nothing, but still collects the orphans.
		// Killed, it lets its guard finish. Either fails if it is already gone.
		_ = e.Supervisor.Signal(syscall.SIGSTOP)
		e, _ = e.Reload()
		protocol.AddStop(&report, e.Tree.Containment, procgroup.Find(e.Tree).Stop(ctx, grace))
		_ = e.Supervisor.Signal(syscall.SIGKILL)
	}
	protocol.Conclude(&report, end)
	return report
}
