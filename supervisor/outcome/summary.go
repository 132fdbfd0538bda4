package outcome

import (
	"fmt"
	"os"
	"slices"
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

// Advice says in printable lines what a confined job that failed was allowed, and which
// flags add to that. It is nil for any other.
func (r Report) Advice() []string {
	failed := r.Reason == Completed && r.ExitCode != 0 && r.FailedOn == "" || r.Reason == Unhealthy
	if r.Confinement == nil || !failed {
		return nil
	}
	home, _ := os.UserHomeDir() // without one, paths are shown whole
	list := func(paths []string) string {
		var shown []string
		for _, path := range paths {
			if rest, ok := strings.CutPrefix(path+"/", home+"/"); ok && home != "" {
				path = strings.TrimSuffix("~/"+rest, "/")
			}
			shown = append(shown, path)
		}
		slices.Sort(shown)
		return admission.Printable(strings.Join(shown, " "))
	}
	return []string{
		"--confine may be why the job failed:",
		"  --write PATH adds a file, folder, device or socket to: " + list(r.Confinement.Writable),
		"  --read PATH opens any of these but deadbolt's store: " + list(r.Confinement.Hidden),
	}
}
