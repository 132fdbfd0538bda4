package digest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Finding is something that an operator should know or do.
type Finding struct {
	Kind Kind   `json:"kind"`
	Run  string `json:"agent_id,omitzero"` // empty if it is about the whole store
	Name string `json:"name,omitzero"`     // of the run, as in [Digest.Labels]
	Text string `json:"text"`              // one line, safe to print

	at time.Time
}

// Kind sorts findings.
type Kind string

// The kinds, the gravest first.
const (
	Unconfirmed    Kind = "unconfirmed"     // processes may be left
	Changed        Kind = "changed"         // files that run outside a confinement changed during it
	Halted         Kind = "halted"          // no run can start
	OutcomeUnknown Kind = "outcome_unknown" // calls may or may not have taken effect
	Unmetered      Kind = "unmetered"       // an agent went round the meter
	Waiting        Kind = "waiting"         // a request waits for an answer
	Stuck          Kind = "stuck"           // a live run is paused, at a limit or in a restart loop
	Capped         Kind = "capped"          // a run reached its spend cap or its limit of calls
	Stopped        Kind = "stopped"         // deadbolt ended a run, and no operator asked for that
	Failed         Kind = "failed"          // its command failed, or something around its stop
	Blocked        Kind = "blocked"         // calls were denied
	Leftovers      Kind = "leftovers"       // its command left processes behind, which were stopped
	UnknownModel   Kind = "unknown_model"   // a price was guessed
)

var kinds = [...]Kind{
	Unconfirmed, Changed, Halted, OutcomeUnknown, Unmetered, Waiting, Stuck, Capped, Stopped, Failed, Blocked, Leftovers, UnknownModel,
}

func (k Kind) rank() int { return slices.Index(kinds[:], k) }

func (d *Digest) note(kind Kind, run string, at time.Time, format string, args ...any) {
	d.Attention = append(d.Attention, Finding{Kind: kind, Run: run, Text: admission.Printable(fmt.Sprintf(format, args...)), at: at})
}

func (d *Digest) examineGate(info admission.Info) {
	if info.Halted {
		d.note(Halted, "", info.HaltedAt, "the gate is halted%s; 'deadbolt rearm' allows new runs", inBrackets(info.HaltReason))
	}
	// One finding a run, so that a run with many requests hides no other's.
	byRun := map[string][]admission.InboxRequest{}
	for _, r := range d.Waiting {
		byRun[r.Run] = append(byRun[r.Run], r)
	}
	for _, r := range d.Waiting {
		all := byRun[r.Run]
		switch {
		case len(all) == 1:
			d.note(Waiting, r.Run, r.CreatedAt, "%s waits for approval: 'deadbolt pending %s'", r.Tool, r.ID)
		case all[0].ID == r.ID:
			others := Count(len(all)-1, "other call", "other calls")
			d.note(Waiting, r.Run, r.CreatedAt, "%s and %s wait for approval: 'deadbolt pending'", r.Tool, others)
		}
	}
}

func (d *Digest) examine(r *Run, run admission.Run, denials []Denial, modelRefused bool) {
	note := func(kind Kind, format string, args ...any) {
		d.note(kind, r.ID, cmp.Or(r.EndedAt, r.CreatedAt), format, args...)
	}
	if len(r.Unknown) > 0 {
		var calls []string
		for _, use := range r.Unknown {
			calls = append(calls, Count(int(use.Count), "call", "calls")+" of "+use.Tool)
		}
		note(OutcomeUnknown, "outcome unknown, check before retrying: %s", strings.Join(calls, ", "))
	}
	doubt := doubtAbout(*r, run)
	if doubt != "" {
		note(Unconfirmed, "%s", doubt)
	}
	r.limited = limitReached(*r, run, denials, modelRefused)
	blocked := describeDenials(*r, denials, Denial.blocked)
	if blocked != "" {
		note(Blocked, "%s", blocked)
	}
	if run.Live() {
		switch {
		case r.State == control.StateLost:
		case r.Paused:
			note(Stuck, "is paused: 'deadbolt resume %s'", r.ID)
		case r.Limit != "" && r.HeldBy == nil, r.Looping(d.Until):
			note(Stuck, "%s", r.Condition.Text)
		case r.limited != "":
			note(Capped, "%s", r.limited)
		case r.State == admission.StatePaused:
			note(Stuck, "is still paused from reaching its cap: 'deadbolt resume %s'", r.ID)
		}
		return
	}

	report := *cmp.Or(r.Report, &outcome.Report{})
	if r.limited != "" {
		note(Capped, "%s", r.limited)
	}
	if len(report.Changed) > 0 {
		note(Changed, "%s", report.Warning())
	}
	ended := ending(r.Reason, r.Report, r.Circumstances)
	switch {
	case r.EndedAt.IsZero() || r.EndedBy != nil || report.Detail == outcome.ClientLeft:
	case report.Reason == outcome.LaunchFailed || r.Reason == admission.ReasonRefused:
		note(Failed, "%s", ended.Text)
	case r.Reason == admission.ReasonCompleted:
		if ended.Tone == Bad && report.FailedOn == "" { // of which other findings tell
			note(Failed, "%s", ended.Text)
		}
		if report.ProcessesStopped > 0 {
			note(Leftovers, "left %s behind, now stopped", Count(report.ProcessesStopped, "process", "processes"))
		}
	case ended.Tone != Quiet:
		note(Stopped, "%s%s", ended.Text, lastAllowed(*r))
	}
	if r.Reason != admission.ReasonCompleted && r.Looping(r.EndedAt) {
		note(Failed, "was in a restart loop until it ended: %s", failuresOf(r.Progress))
	}
	for _, trouble := range report.Errors {
		note(Failed, "%s", trouble)
	}
	if report.OnStop != nil && !report.OnStop.OK {
		note(Failed, "--on-stop failed: %s", report.OnStop.Error)
	}
}

// doubtAbout says why some of a run's processes may have outlived it.
func doubtAbout(r Run, run admission.Run) string {
	remedy := "; try 'deadbolt kill " + r.ID + "'"
	owner, ownerErr := registry.Decode(run.Owner)
	if owner.Run == run.ID && owner.Foreign() {
		remedy += ", with --forget if its host or container is gone for good"
	}
	switch {
	case run.State == admission.StateUnreadable:
		return "its calls are denied, and processes may be left: " + run.Unreadable + remedy
	case r.State == control.StateLost:
		return "lost its supervisor, so processes may be left" + remedy
	case r.Report == nil && run.Owner != nil && run.Outcome == nil && !run.Live():
		return "has ended, but its processes are not yet known to be gone" + remedy
	case r.Report == nil && owner.Run == run.ID && run.Outcome != nil:
		return "has a report that cannot be read, so processes may be left" + remedy
	case r.Report == nil && run.Owner != nil && ownerErr != nil:
		return "has a record of its supervisor that cannot be read, so it may be unsupervised" + remedy
	case r.Report == nil || r.Report.Stopped():
		return ""
	case len(r.Report.Survivors) == 0:
		return "there is no proof that no process is left" + remedy
	}
	var names []string
	for _, p := range r.Report.Survivors {
		names = append(names, fmt.Sprintf("%d (%s)", p.PID, p.Name))
	}
	return Count(len(names), "process", "processes") + " outlived the stop: " + strings.Join(names, ", ")
}

// lastAllowed names the last call that a stopped run was allowed. Unless it went
// through the proxy, that is all that deadbolt knows of what was in flight.
func lastAllowed(r Run) string {
	if len(r.Tools) == 0 {
		return ""
	}
	last := slices.MaxFunc(r.Tools, func(a, b Use) int { return a.Last.Compare(b.Last) })
	before := max(0, r.EndedAt.Sub(last.Last)).Round(time.Second)
	if before == 0 {
		return "; last call allowed: " + last.Tool + ", just before"
	}
	return fmt.Sprintf("; last call allowed: %s, %v before", last.Tool, before)
}

func inBrackets(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}

// Count writes a number of things, such as "1 run" or "2 runs".
func Count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
