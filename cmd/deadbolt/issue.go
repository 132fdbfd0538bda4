package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

const deadlineFlag = "hard-deadline-at"

func newEnsure() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ensure --agent ID",
		Short: "Make a run unless it exists",
		Long: `Make a run with no deadline, unless the id exists. An existing run is left as it
is, even a killed one, so success does not mean that its calls will be allowed.`,
		Example: "  deadbolt ensure --agent worker --activity-renewal",
	}
	newRun := addNewRunFlag(cmd)
	activity := addActivityFlag(cmd)
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		run, err := gate.Ensure(cmd.Context(), newRun(args), admission.Lease{Activity: *activity})
		return confirm(cmd, err, "deadbolt ensured %s state=%s expires_at=%d (record present; not a readiness check)",
			run.ID, run.State, admission.Seconds(run.ExpiresAt))
	})
}

func newIssue() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "issue --agent ID --hard-deadline-at TIME",
		Short:   "Make a new run with a fixed deadline",
		Example: "  deadbolt issue --agent nightly --hard-deadline-at $(( $(date +%s) + 3600 ))",
	}
	newRun := addNewRunFlag(cmd)
	activity := addActivityFlag(cmd)
	deadline := addDeadlineFlag(cmd)
	requireFlags(cmd, deadlineFlag)
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		run, err := gate.Issue(cmd.Context(), newRun(args), admission.Lease{Deadline: *deadline, Activity: *activity})
		return confirm(cmd, err, "agent=%s hard_deadline_at=%s", run.ID, secondsOrDash(run.Deadline))
	})
}

func newSupervise() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "supervise --agent ID",
		Short: "Make a new run that an outside supervisor renews",
		Long: `Make a new run that lives only while a supervisor renews it through POST /renew.
'deadbolt supervisor issue' makes the credential for that.`,
		Example: "  deadbolt supervise --agent worker --lease-ttl-secs 30",
	}
	newRun := addNewRunFlag(cmd)
	deadline := addDeadlineFlag(cmd)
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		run, err := gate.Issue(cmd.Context(), newRun(args), admission.Lease{Deadline: *deadline})
		return confirm(cmd, err, "agent=%s supervision_root=%s hard_deadline_at=%s",
			run.ID, run.SupervisionRoot, secondsOrDash(run.Deadline))
	})
}

func newRegisterChild() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "register-child --parent ID --agent ID",
		Short: "Make a run under another, whose limits bind it",
		Long: `Make a run under another, whose limits bind it and whose kill ends it. Under a
parent that is missing, paused or over, the child is made killed and this fails.`,
		Example: "  deadbolt register-child --parent planner --agent searcher",
	}
	newRun := addNewRunFlag(cmd)
	parent := cmd.Flags().String("parent", "", "the parent's `id`")
	task := cmd.Flags().String("swarm-task-id", "", "a `label` to keep with the child")
	requireFlags(cmd, "parent")
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		child := newRun(args)
		live, err := gate.RegisterChild(cmd.Context(), *parent, child, *task)
		if err != nil {
			return err
		}
		if err := say(cmd, "agent=%s parent=%s live=%t", child, *parent, live); err != nil || live {
			return err
		}
		return &admission.Error{
			Code:    "child_inactive",
			Message: "run " + child + " is not active; a new child needs an active parent and a gate that is not halted",
		}
	})
}

// addNewRunFlag is for a run that may not exist yet, and so has no name.
func addNewRunFlag(cmd *cobra.Command) func(args []string) string {
	id := cmd.Flags().String("agent", "", "the run's `id`")
	cmd.Args = needsRun(0)
	return func(args []string) string { return append(args, *id)[0] }
}

func addActivityFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("activity-renewal", false, "let the run's own admissions renew its lease")
}

func addDeadlineFlag(cmd *cobra.Command) *time.Time {
	var deadline time.Time
	// One negative number is the zero time, which would mean no deadline.
	addIntFlag(cmd.Flags(), deadlineFlag, "end the run at this `time`, in Unix seconds", func(n int64) { deadline = time.Unix(max(n, 0), 0) })
	return &deadline
}
