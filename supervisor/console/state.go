package console

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

const (
	// refreshEvery shows what leaves no record: processes, and leases that run out.
	refreshEvery = time.Second
	// pollEvery finds new records. Notices would not do: admissions send none.
	pollEvery = 100 * time.Millisecond

	// mostEnded is how many ended runs the state has. The history has the rest.
	mostEnded = 5
)

// state is all that the first screen shows. Whatever an agent may have written is printable.
type state struct {
	admission.Info
	setting
	Measured time.Time                `json:"measured"`         // when the processes were read
	Trouble  string                   `json:"trouble,omitzero"` // why some of them may be missing
	Store    string                   `json:"store"`
	Runs     []run                    `json:"runs"`  // that are live or may have processes, oldest first
	Ended    []run                    `json:"ended"` // latest first
	Pending  []admission.InboxRequest `json:"pending"`
}

type run struct {
	control.Status
	Condition digest.Condition `json:"condition"`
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
	s := state{Info: info, setting: c.newSetting(), Store: admission.Printable(gate.Paths().String())}
	s.Pending, err = gate.Inbox(ctx, "")
	if err != nil {
		return nil, err
	}
	for i, request := range s.Pending {
		if request.Dest != nil {
			s.Pending[i].Dest = new(admission.Printable(*request.Dest))
		}
	}
	ended, err := gate.Operator().Ended(ctx, admission.History{Limit: mostEnded})
	if err != nil {
		return nil, err
	}
	l, err := c.list(ctx, filterFrom(ended), following)
	if err != nil {
		return nil, err
	}
	s.Measured, s.Trouble = l.at, l.trouble
	s.Runs, s.Ended = splitByState(l.statuses)
	for _, status := range l.statuses {
		s.Names[status.ID] = cmp.Or(status.Name, status.ID)
	}
	for _, r := range slices.Concat(s.Runs, s.Ended) {
		c.name(ctx, s.Names, r.Parent)
	}
	return s, nil
}

// filterFrom selects the runs that are live, and those that ended no earlier than the last of ended.
func filterFrom(ended []admission.Run) admission.Filter {
	for _, run := range slices.Backward(ended) {
		if !run.EndedAt.IsZero() { // an unreadable one has no time
			return admission.Filter{Since: run.EndedAt}
		}
	}
	return admission.Filter{Live: true}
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

func splitByState(statuses []control.Status) (live, ended []run) {
	for _, status := range statuses {
		r := run{status, digest.ConditionOf(status)}
		r.Host = admission.Printable(r.Host)
		switch status.State {
		case admission.StateKilled, admission.StateDeadlineExceeded, admission.StateExpired:
			ended = append(ended, r)
		default:
			live = append(live, r)
		}
	}
	slices.SortStableFunc(ended, func(a, b run) int { return b.EndedAt.Compare(a.EndedAt) })
	return live, ended[:min(len(ended), mostEnded)]
}

// review answers with the call of ?request=ID, as deadbolt pending shows it.
func (c *Console) review(r *http.Request) (any, error) {
	request, err := c.config.Gate.InboxRequest(r.Context(), r.FormValue("request"))
	if err == nil && request.State != admission.Pending {
		err = &admission.Error{Code: admission.CodeNotFound, Message: "request " + request.ID + " has been answered"}
	}
	return digest.ReviewOf(request), err
}
