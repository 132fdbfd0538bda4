package digest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Finding is something that an operator should know or do.
type Finding struct {
	Kind Kind   `json:"kind"`
	Run  string `json:"agent_id,omitzero"` // empty if it is about the whole store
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
	Stuck          Kind = "stuck"           // a live run is paused or at a limit
	Capped         Kind = "capped"          // a spend cap refused its last model request
	Stopped        Kind = "stopped"         // deadbolt ended a run
	Failed         Kind = "failed"          // its command failed, or something around its stop
	Leftovers      Kind = "leftovers"       // its command left processes behind, which were stopped
	UnknownModel   Kind = "unknown_model"   // a price was guessed
)

var kinds = [...]Kind{
	Unconfirmed, Changed, Halted, OutcomeUnknown, Unmetered, Waiting, Stuck, Capped, Stopped, Failed, Leftovers, UnknownModel,
}

func (k Kind) rank() int { return slices.Index(kinds[:], k) }

func (d *Digest) note(kind Kind, run string, at time.Time, format string, args ...any) {
	d.Attention = append(d.Attention, Finding{kind, run, admission.Printable(fmt.Sprintf(format, args...)), at})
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

func (d *Digest) examine(r Run, run admission.Run) {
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
	if doubt := doubtAbout(r, run); doubt != "" {
		note(Unconfirmed, "%s", doubt)
	}
	if run.Live() {
		if why := stuck(run); why != "" {
			note(Stuck, "%s", why)
		}
		return
	}

	var report supervisor.Report
	if r.Report != nil {
		report = *r.Report
	}
	if len(report.Changed) > 0 {
		note(Changed, "%s", report.Warning())
	}
	switch {
	case r.EndedAt.IsZero():
	case report.Reason == outcome.LaunchFailed || r.Reason == admission.ReasonRefused:
		note(Failed, "did not start%s", inBrackets(report.Detail))
	case r.Reason == admission.ReasonCompleted:
		if report.ExitCode != 0 && report.Stopped() {
			note(Failed, "exited with status %d%s", report.ExitCode, inBrackets(report.Signal))
		}
		if report.ProcessesStopped > 0 {
			note(Leftovers, "left %s behind, now stopped", Count(report.ProcessesStopped, "process", "processes"))
		}
	case !endedQuietly(r, run):
		text := strings.ReplaceAll(r.Reason, "_", " ") + inBrackets(report.Detail)
		if report.ProcessesStopped > 0 {
			text += "; stopped " + Count(report.ProcessesStopped, "process", "processes")
		}
		note(Stopped, "%s%s", text, lastAllowed(r))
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

func stuck(run admission.Run) string {
	p := run.Policy
	switch {
	case p.SpendCap != nil && run.Spend >= *p.SpendCap:
		return fmt.Sprintf("has spent its cap of $%v, so every call is denied", *p.SpendCap)
	case p.MaxCalls != nil && run.Calls >= *p.MaxCalls:
		return fmt.Sprintf("has made its %d calls, so every other is denied", *p.MaxCalls)
	case run.State == admission.StatePaused:
		return "is paused: 'deadbolt resume " + run.ID + "'"
	}
	return ""
}

// endedQuietly reports whether a run with no processes of its own ended in the
// only ways that such a run finishes: it fell silent, or its parent did finish.
func endedQuietly(r Run, run admission.Run) bool {
	silent := r.Reason == string(admission.CodeLeaseExpired) && run.SupervisionRoot == ""
	return run.Owner == nil && (silent || r.Reason == admission.ReasonParentEnded)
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
