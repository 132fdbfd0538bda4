package console

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

const (
	// refreshEvery shows what leaves no record: processes, and leases that run out.
	refreshEvery = time.Second
	// pollEvery finds new records. Notices would not do: admissions send none.
	pollEvery = 100 * time.Millisecond

	// Ended runs are listed for this long, and no more than this many.
	endedFor  = time.Hour
	mostEnded = 10
)

// state is all that the page shows before anything is unfolded. Whatever an
// agent may have written is printable.
type state struct {
	admission.Info
	Now      time.Time                `json:"now"`
	Measured time.Time                `json:"measured"`         // when the processes were read
	Trouble  string                   `json:"trouble,omitzero"` // why some of them may be missing
	Store    string                   `json:"store"`
	Shared   bool                     `json:"shared"` // between hosts
	Runs     []run                    `json:"runs"`   // that are live or may have processes, oldest first
	Ended    []run                    `json:"ended"`  // latest first
	Pending  []admission.InboxRequest `json:"pending"`
}

type run struct {
	control.Status
	Stop string `json:"stop,omitzero"` // how its tree was stopped
}

// state answers at once, or with ?after=SEQ once there is a later record.
func (c *Console) state(r *http.Request) (any, error) {
	ctx, gate := r.Context(), c.config.Gate
	seen, err := strconv.ParseInt(r.FormValue("after"), 10, 64)
	following := err == nil
	if following {
		c.awaitRecord(ctx, seen)
	}
	// First, so that whatever changes during the rest shows next time.
	info, err := gate.Operator().Info(ctx)
	if err != nil {
		return nil, err
	}
	info.HaltReason = admission.Printable(info.HaltReason)
	s := state{Info: info, Now: time.Now(), Store: admission.Printable(gate.Paths().String()), Shared: gate.Paths().Shared()}
	s.Pending, err = gate.Inbox(ctx, "")
	if err != nil {
		return nil, err
	}
	for i, request := range s.Pending {
		if request.Dest != nil {
			s.Pending[i].Dest = new(admission.Printable(*request.Dest))
		}
	}
	l, err := c.list(ctx, admission.Filter{Since: c.forgetEndsBefore(time.Now().Add(-endedFor))}, following)
	if err != nil {
		return nil, err
	}
	s.Measured, s.Trouble = l.at, l.trouble
	s.Runs, s.Ended = c.splitByState(l.statuses)
	return s, nil
}

// awaitRecord waits for a record after seen. It leaves any failure of the store to the reading that follows.
func (c *Console) awaitRecord(ctx context.Context, seen int64) {
	ctx, cancel := context.WithTimeout(ctx, c.latest.Load().freshFor())
	defer cancel()
	for {
		info, err := c.config.Gate.Operator().Info(ctx)
		if err != nil || info.LastSeq != seen {
			return
		}
		select {
		case <-time.After(pollEvery):
		case <-ctx.Done():
		}
	}
}

func (c *Console) splitByState(statuses []control.Status) (live, ended []run) {
	for _, status := range statuses {
		r := run{Status: status}
		r.Host, r.Reason = admission.Printable(r.Host), admission.Printable(r.Reason)
		if status.Report != nil {
			r.Stop = status.Report.Summary()
		}
		switch status.State {
		case admission.StateKilled, admission.StateDeadlineExceeded, admission.StateExpired:
			ended = append(ended, r)
		default:
			live = append(live, r)
		}
	}
	slices.SortStableFunc(ended, func(a, b run) int { return b.EndedAt.Compare(a.EndedAt) })
	if len(ended) > mostEnded {
		ended = ended[:mostEnded]
		c.forgetEndsBefore(ended[mostEnded-1].EndedAt) // the others need never be read again
	}
	return live, ended
}

// forgetEndsBefore returns the earliest end that is still listed, which never moves back.
func (c *Console) forgetEndsBefore(to time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if to.After(c.oldestEnd) {
		c.oldestEnd = to
	}
	return c.oldestEnd
}

// arguments answers with a request's arguments, as deadbolt pending shows them.
func (c *Console) arguments(r *http.Request) (any, error) {
	request, err := c.config.Gate.InboxRequest(r.Context(), r.FormValue("request"))
	if err == nil && request.State != admission.Pending {
		err = &admission.Error{Code: admission.CodeNotFound, Message: "request " + request.ID + " has been answered"}
	}
	return request.Review(), err
}
