// Package stoptree stops another process's tree: through its supervisor, or by
// force if that does not answer.
package stoptree

import (
	"context"
	"errors"
	"io"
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
	c.Allow(e.GracePeriod() + StopWithin)
	return c.Receive()
}

// Stop stops a tree through its supervisor, or by force if that does not answer.
// It calls told once the request is on its way, and forcing before it sends any signal
// itself. It reports whether the tree's own processes have dealt with the end, which
// leaves nothing to record.
//
// A tree may end before it is asked. Then fetch is called for the report that its
// processes gave, or nil. Nothing is concluded from a missing file.
func Stop(
	ctx context.Context, e registry.Entry, end protocol.Ending, told, forcing func(), fetch func() *outcome.Report,
) (report outcome.Report, recorded bool) {
	r, err := Ask(ctx, e, protocol.Request{Stop: &end}, told)
	if err == nil && r.Report != nil {
		return *r.Report, true
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ECONNREFUSED) {
		AwaitExit(e.Supervisor) // a dying process closes its sockets first
	}
	if given := awaitGuard(e, end.Grace(e.GracePeriod()+AnswerWithin), fetch); given != nil {
		return *given, true
	}
	forcing()
	report = Force(ctx, e, end)
	AwaitExit(e.Supervisor)
	given := awaitGuard(e, 2*AnswerWithin, fetch)
	if given != nil && !report.Stopped() {
		return *given, true
	}
	if given != nil {
		report.OnStop = given.OnStop // the guard runs it
	}
	return report, given != nil
}

// awaitGuard waits while a guard that has taken over is at work. It returns the
// report that the tree's processes have given by then, or nil.
func awaitGuard(e registry.Entry, patience time.Duration, fetch func() *outcome.Report) *outcome.Report {
	for limit := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		atWork := e.Guard.Alive() && !e.Guard.Stopped() && !e.Supervisor.Alive()
		if _, open := e.Reload(); !open || !atWork || time.Now().After(limit) {
			return Ended(e, fetch)
		}
	}
}

// Ended returns the report that a tree's processes have left in its entry or,
// through fetch, elsewhere. It returns nil if they have left none.
func Ended(e registry.Entry, fetch func() *outcome.Report) *outcome.Report {
	e, open := e.Reload()
	if open {
		return nil
	}
	if kept, err := outcome.DecodeReport(e.Outcome); err == nil {
		return &kept
	}
	return fetch()
}

// AwaitExit gives a process that is on its way out a moment to go.
func AwaitExit(process procgroup.Identity) {
	for limit := time.Now().Add(AnswerWithin); process.Alive() && time.Now().Before(limit); {
		time.Sleep(time.Millisecond)
	}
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
		// Stopped, it can restart nothing, but still collects the orphans.
		// Killed, it lets its guard finish. Either fails if it is already gone.
		_ = e.Supervisor.Signal(syscall.SIGSTOP)
		e, _ = e.Reload()
		protocol.AddStop(&report, e.Tree.Containment, procgroup.Find(e.Tree).Stop(ctx, end.Grace(e.GracePeriod())))
		_ = e.Supervisor.Signal(syscall.SIGKILL)
	}
	// The command is not kept, nor the environment without which it is unsafe to run.
	if e.OnStop {
		report.OnStop = &outcome.OnStop{Error: "not run, because " + end.Detail}
	}
	protocol.Conclude(&report, end)
	return report
}
