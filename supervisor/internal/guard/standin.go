package guard

import (
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/stoptree"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// standIn sees a run to its end in place of a guard that has died. The supervisor is
// stopping the tree already, unless it is lost as well.
func standIn(p *protocol.Plan, entry registry.Entry, awaited *protocol.Call) outcome.Report {
	ctx, end := context.Background(), protocol.Ending{Reason: outcome.GuardLost}
	entry, _ = entry.Reload()
	var rec *recorder.Recorder
	report, _ := stoptree.Stop(ctx, entry, end, func() {}, func() {
		rec = recorder.Open(p, entry)
		rec.CloseGate(end)
		rec.AwaitClosed(ctx, procgroup.Find(entry.Tree))
	}, awaited.Report)
	if rec != nil {
		defer rec.Close()
		end.Detail = report.Detail
		rec.Conclude(&report, end)
		cleanup.Tidy(p, &report)
	}
	// A supervisor answers before it has run the clean-up commands, written the report
	// file and closed the store. The caller may remove those files once we return.
	limit := time.Now().Add(p.OnStopTimeout + stoptree.StopWithin)
	for entry.Supervisor.Alive() && !entry.Supervisor.Stopped() && time.Now().Before(limit) {
		time.Sleep(2 * time.Millisecond)
	}
	return report
}
