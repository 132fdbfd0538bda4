// Deadbolt runs software agents under a gate and stops them for certain.
//
// Each file here is one command or family of commands. A command parses its
// flags, calls one package and prints; tui.go turns what it returns into a
// message and an exit status. A new command goes into newRoot, and is forbidden
// inside a run unless inside.go lists it. It takes no arguments unless it has Args.
package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
)

func main() {
	cmd, err := newRoot().ExecuteContextC(context.Background())
	os.Exit(explain(os.Stderr, cmd, err))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "deadbolt",
		Short: "Run software agents under a gate, and stop them for certain",
		Example: `  deadbolt run --deadline 8h --tools read -- ./agent
  deadbolt ps
  deadbolt kill --all`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.Flags().BoolP("version", "V", false, "print the version")
	root.SetVersionTemplate("deadbolt {{.Version}}\n")
	addLeaseFlag(root.PersistentFlags())
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Run and stop:", newRun(), newPS(), newWait(), newLogs(), newPause(), newResume(), newKill(), newHalt(), newRearm(),
		newAdmit(), newSpend(), newHook(), newTools(), newMCPProxy(), newMCPBundle(), newContain(),
		newDoctor(), newDrill(), newImport(), newManual(), newVersion())
	section("Operate the gate:", newEnsure(), newIssue(), newSupervise(), newRegisterChild(), newStatus(), newPolicy(), newClip(),
		newExplain(), newPending(), newApprove(), newDeny(), newAction(), newConsole(), newServe(),
		credentials{"credential", admission.RoleAdmission, "let a program ask for one run's admissions"}.newFamily(),
		credentials{"supervisor", admission.RoleSupervisor, "let a program renew one supervised run"}.newFamily())
	section("Read the evidence:", newReport(), newShow(), newEvents(), newExport(), newIncident(), newVerify(), newPrune())
	addCommonChecks(root)
	return root
}

// addCommonChecks gives cmd, and every command under it, what none may go without.
func addCommonChecks(cmd *cobra.Command) {
	// A wrapper may give these as defaults, since none is a limit or names a target.
	defaults := []string{"grace", "report", "containment", "name"}
	if cmd.Name() == "run" {
		defaults = append(defaults, "agent") // here it names the new run
	}
	option.RefuseRepeats(cmd.Flags(), defaults...)
	if run := cmd.RunE; run != nil {
		if cmd.Args == nil {
			cmd.Args = noArgs
		}
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			err := refuseInside(cmd)
			if err == nil {
				err = run(cmd, args)
			}
			if err != nil {
				return failure{withNameHint(cmd, err)}
			}
			return nil
		}
	}
	for _, sub := range cmd.Commands() {
		addCommonChecks(sub)
	}
}
