package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

func init() { register(groupRun, newDoctor) }

// A diagnosis is what doctor finds. An empty Problem means none.
type diagnosis struct {
	Version     string                `json:"version"`
	Containment procgroup.Containment `json:"containment"`
	Proves      bool                  `json:"proves_stops"`
	// Unavailable says why each other containment cannot be had.
	Unavailable map[procgroup.Containment]string `json:"unavailable"`
	Runtime     finding                          `json:"runtime_folder"`
	Store       finding                          `json:"store"`
	Halted      bool                             `json:"halted,omitzero"`
	InsideRun   string                           `json:"inside_run,omitzero"`
}

type finding struct {
	Path    string `json:"path"`
	State   string `json:"state,omitzero"`
	Problem string `json:"problem,omitzero"`
}

func newDoctor() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Say which containment this host gives and why, and check the store",
		Long:    "Say which containment this host gives and why, and check the store. It makes no\nstore, and fails if a run could not be started.",
		Example: "  deadbolt doctor",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			d := diagnose(cmd)
			if asJSON {
				err = sayJSON(cmd, d)
			} else {
				err = d.print(cmd)
			}
			if err == nil && (d.Containment == "" || d.Runtime.Problem != "" || d.Store.Problem != "" || d.Halted) {
				return exitError{status: exitFailure}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func diagnose(cmd *cobra.Command) diagnosis {
	d := diagnosis{Version: buildVersion(), Unavailable: map[procgroup.Containment]string{}}
	for _, c := range procgroup.Containments() {
		if err := c.Available(); err != nil {
			d.Unavailable[c] = err.Error()
		} else if d.Containment == "" {
			d.Containment, d.Proves = c, c != procgroup.Group
		}
	}
	var err error
	if d.Runtime.Path, err = control.RuntimeFolder(); err != nil {
		d.Runtime.Problem = err.Error()
	}
	if enclosure, _ := control.Enclosing(); enclosure != nil {
		d.InsideRun = enclosure.Run
	}
	store, enclosure, err := locate()
	if d.Store.Path = store.String(); mustDelegate(enclosure) {
		d.Store.State = "not checked; only the enclosing run's supervisor can open it"
	} else if err == nil {
		d.Store.State, err = d.describeStore(cmd, store)
	}
	if err != nil {
		d.Store.Problem = err.Error()
	}
	return d
}

func (d *diagnosis) describeStore(cmd *cobra.Command, store admission.Paths) (string, error) {
	if _, err := os.Lstat(store.DB); !store.Shared() && errors.Is(err, fs.ErrNotExist) {
		if err := store.CheckNew(); err != nil {
			return "", err
		}
		return "not made yet; the first run makes it", nil
	}
	gate, err := openGate(cmd)
	if err != nil {
		return "", err
	}
	defer gate.Close()
	if err := gate.Hold(cmd.Context(), func() {}); err != nil { // shows that it can be written
		return "", err
	}
	info, err := gate.Info(cmd.Context())
	runs, listErr := control.List(cmd.Context(), gate, admission.Filter{Live: true})
	lost := 0
	for _, run := range runs {
		if run.State == control.StateLost {
			lost++
		}
	}
	state := "ok, " + digest.Count(len(runs)-lost, "live run", "live runs")
	if lost > 0 {
		state += fmt.Sprintf(", %d lost ('deadbolt ps' shows them, and 'deadbolt kill' clears them)", lost)
	}
	if d.Halted = info.Halted; d.Halted {
		state += fmt.Sprintf(", HALTED since %s ('deadbolt rearm' allows new runs)", info.HaltedAt.Format(time.RFC3339))
	}
	return state, errors.Join(err, listErr)
}

func (d *diagnosis) print(cmd *cobra.Command) error {
	out := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "version\t%s, %s/%s\n", d.Version, runtime.GOOS, runtime.GOARCH)
	switch {
	case d.Proves:
		fmt.Fprintf(out, "containment\t%s: no process can leave a run, and each stop is proved\n", d.Containment)
	case d.Containment != "":
		fmt.Fprintf(out, "containment\t%s: a process that daemonizes can escape, so no stop is proved; use Linux for that\n", d.Containment)
	default:
		fmt.Fprintln(out, "containment\tnone: no run can start here")
	}
	for _, c := range procgroup.Containments() {
		if why, ok := d.Unavailable[c]; ok {
			fmt.Fprintf(out, "  %s\tnot available: %s\n", c, admission.Printable(why))
		} else {
			fmt.Fprintf(out, "  %s\tavailable\n", c)
		}
	}
	fmt.Fprintf(out, "runtime folder\t%s\n", d.Runtime)
	fmt.Fprintf(out, "store\t%s\n", d.Store)
	if d.InsideRun != "" {
		fmt.Fprintf(out, "inside run\t%s\n", d.InsideRun)
	}
	return out.Flush()
}

func (f finding) String() string {
	text := cmp.Or(f.State, "ok")
	if f.Problem != "" {
		text = "UNUSABLE: " + f.Problem
	}
	if f.Path != "" {
		text = f.Path + ": " + text
	}
	return admission.Printable(text)
}
