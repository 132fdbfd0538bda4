package outcome

import (
	"fmt"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// Summary says in one printable line why a run ended, and what is known to be gone.
func (r Report) Summary() string {
	line := fmt.Sprintf("run %s: %s", r.ID, strings.ReplaceAll(string(r.Reason), "_", " "))
	if r.Detail != "" {
		line += " (" + admission.Printable(r.Detail) + ")"
	}
	if r.ProcessesStopped == 1 {
		line += "; stopped 1 process"
	} else if r.ProcessesStopped > 1 {
		line += fmt.Sprintf("; stopped %d processes", r.ProcessesStopped)
	}
	switch {
	case r.Proved:
		return line + "; confirmed that none is left"
	case len(r.Survivors) > 0:
		var names []string
		for _, p := range r.Survivors {
			names = append(names, fmt.Sprintf("%d (%s)", p.PID, admission.Printable(p.Name)))
		}
		return line + "; STILL RUNNING: " + strings.Join(names, ", ")
	case r.Stopped():
		return line + "; group containment cannot prove that none is left"
	}
	return line + "; there is no proof that none is left"
}

// Warning says in one printable line what Changed holds, or is empty.
func (r Report) Warning() string {
	if len(r.Changed) == 0 {
		return ""
	}
	return "review these before anything runs them outside the confinement, as they changed: " +
		admission.Printable(strings.Join(r.Changed, ", "))
}
