package main

import (
	"cmp"
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

// namedStore returns the store that DEADBOLT_DB names, or else the zero value.
func namedStore() (admission.Paths, error) {
	if os.Getenv("DEADBOLT_DB") == "" {
		return admission.Paths{}, nil
	}
	return admission.PathsFromEnv()
}

// findStore returns the store that a command acts on. Inside a run that is the
// run's store, unless another is named.
func findStore(ctx context.Context) (admission.Paths, error) {
	store, parent, err := control.FindStore(ctx)
	if parent != nil && parent.Shared {
		err = &admission.Error{Code: sidecar.CodeForbidden, Message: "this process is inside run " + parent.ID +
			", which is not given its database's credentials; here only admit, run, kill, halt and pause work"}
	}
	return store, err
}

func openGate(cmd *cobra.Command) (*admission.Gate, error) {
	store, err := findStore(cmd.Context())
	if err != nil {
		return nil, err
	}
	supervisor.SuspendSafely()
	return admission.Open(cmd.Context(), admission.Options{Paths: store, TTL: leaseTTL, UseReserve: !staysOpen(cmd)})
}

// staysOpen reports whether cmd would keep a connection from a later halt. The
// console is let in all the same, as it is there to stop runs.
func staysOpen(cmd *cobra.Command) bool {
	return cmd.Name() == "serve" || cmd.Name() == "wait" || switchedOn(cmd, "follow") || switchedOn(cmd, "watch")
}

func switchedOn(cmd *cobra.Command, name string) bool {
	return cmd.Flag(name) != nil && cmd.Flag(name).Value.String() == "true"
}

func addAgentFlag(cmd *cobra.Command) {
	cmd.Flags().String("agent", "", "the run's `id`; its id or name may be an argument instead")
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = completeRuns
	}
	_ = cmd.RegisterFlagCompletionFunc("agent", completeRuns) // fails only for an unknown flag
}

// runArg returns the id of the run that a command line names: by --agent, which
// is an id, or by the first argument, which may also be a name. It returns "" if
// there is neither.
func runArg(cmd *cobra.Command, gate *admission.Gate, args []string) (string, error) {
	if agent := cmd.Flag("agent"); agent.Changed || len(args) == 0 {
		return agent.Value.String(), nil
	}
	run, err := gate.Operator().Find(cmd.Context(), args[0])
	return run.ID, err
}

// runName returns what a person knows a run by: its name, or else its id.
func runName(ctx context.Context, gate *admission.Gate, id string) string {
	run, _ := gate.Run(ctx, id) // the id will do
	return cmp.Or(run.Name, id)
}

// peek calls f if there is a store and it opens. It never makes one.
func peek(cmd *cobra.Command, f func(*admission.Gate)) {
	store, _ := findStore(cmd.Context())
	if _, err := os.Stat(store.DB); err != nil && !store.Shared() {
		return
	}
	if gate, err := openGate(cmd); err == nil {
		defer gate.Close()
		f(gate)
	}
}

// completeRuns offers the live runs.
func completeRuns(cmd *cobra.Command, _ []string, _ string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	peek(cmd, func(gate *admission.Gate) {
		runs, _ := gate.Runs(cmd.Context(), admission.Filter{Live: true})
		for _, run := range runs {
			ids = append(ids, cobra.CompletionWithDesc(run.ID, run.Name))
		}
	})
	return ids, cobra.ShellCompDirectiveNoFileComp
}
