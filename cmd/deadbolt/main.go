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
		Example: `  deadbolt run --name nightly --deadline 8h --spend-cap 5 --deny 'git push' --record -- ./nightly.sh
  deadbolt show nightly
  deadbolt kill --all`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.Flags().BoolP("version", "V", false, "print the version")
	root.SetVersionTemplate("deadbolt {{.Version}}\n")
	// Scripts for DeadBolt 2.0 may give it to any command.
	addLeaseFlag(root.PersistentFlags()).Hidden = true
	cobra.EnableCommandSorting = false
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Every day:", withLease(newRun()), newPS(), newLogs(), newShow(), newReport(), newPending(), newApprove(), newDeny(),
		newPause(), newResume(), newKill(), newConsole())
	section("Limit and stop:", newPolicy(), newExplain(), newTools(), newClip(), newWait(), newHalt(), newRearm())
	section("Put calls to the gate:", withLease(newMCPProxy()), withLease(newMCPBundle()), newHook(), newAdmit(), newSpend())
	section("Evidence and upkeep:", newEvents(), newExport(), newVerify(), newPrune(), newDoctor(), newDrill(),
		newContain(), newManual(), newVersion())
	section("The protocol of DeadBolt 2.0:", withLease(newServe()), withLease(newEnsure()), withLease(newIssue()),
		withLease(newSupervise()), withLease(newRegisterChild()), newStatus(), newAction(),
		credentials{"credential", admission.RoleAdmission, "let a program ask for one run's admissions"}.newFamily(),
		credentials{"supervisor", admission.RoleSupervisor, "let a program renew one supervised run"}.newFamily(),
		newIncident(), withLease(newImport()))
	addCommonChecks(root)
	return root
}

// addCommonChecks gives cmd, and every command under it, what none may go without.
func addCommonChecks(cmd *cobra.Command) {
	// A wrapper may give these as defaults, since none is a limit or names a target.
	defaults := []string{"grace", "report", "containment", "name", "lease-ttl-secs"}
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
