package guard

import (
	"context"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// takeOver finishes the work of a supervisor that is gone.
func (g *guard) takeOver() {
	p := g.plan
	entry := p.Entry(g.supervisor)
	if g.started != nil {
		entry = g.started.Entry
	}
	entry, _ = entry.Reload()
	if g.started != nil && g.stopped == nil {
		entry.Restore()
	}
	end := g.ending()
	g.updates <- protocol.Update{Stopping: &end}

	defer p.Meter.Refuse()()
	rec := recorder.Open(p, entry)
	defer rec.Close()
	entry.Tree.Seen = slices.Concat(entry.Tree.Seen, g.seen)
	tree := g.heir.Inherit(g.supervisor, entry.Tree)
	report := p.NewReport()
	if g.stopped != nil { // only the clean-up commands were left, and may have run
		tree.Stop(context.Background(), 0)
		report = *g.stopped
		if p.OnStop != "" {
			report.OnStop = &outcome.OnStop{Error: "the supervisor was lost while it ran"}
			rec.Record(&report)
		}
		cleanup.Tidy(p, &report)
	} else {
		report.StartedAt, report.StoppingAt = g.began, time.Now().UTC()
		p.DiscardInput()
		rec.CloseGate(end)
		if !end.Now {
			rec.AwaitClosed(context.Background(), tree)
		}
		protocol.AddStop(&report, tree.Handle().Containment, tree.Stop(context.Background(), end.Grace(p.Grace)))
		cleanup.Review(p, &report)
		rec.Conclude(&report, end)
		cleanup.AfterStop(context.Background(), p, &report, rec)
	}
	if g.began.IsZero() && end.Reason == outcome.SupervisorLost {
		g.updates <- protocol.Update{Refused: &protocol.Error{Message: "the supervisor died during the launch"}}
	}
	g.updates <- protocol.Update{Done: &report}
}

// ending returns why the run ends: the loss of its supervisor, unless it was to stop anyway.
func (g *guard) ending() protocol.Ending {
	switch {
	case g.stopping != nil && g.stopping.Reason != outcome.Completed:
		return *g.stopping
	case g.until.Passed():
		return protocol.Ending{Reason: outcome.DeadlinePassed}
	case g.ordered != nil:
		return *g.ordered
	}
	return protocol.Ending{Reason: outcome.SupervisorLost, Detail: "the supervisor died or stopped answering"}
}
