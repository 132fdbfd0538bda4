// Deadbolt runs software agents under a gate and stops them for certain.
//
// Each file here is one command or family of commands. A command parses its
// flags, calls one package and prints; tui.go turns what it returns into a
// message and an exit status.
package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
)

func main() {
	cmd, err := newRoot().ExecuteContextC(context.Background())
	os.Exit(explain(os.Stderr, cmd, err))
}

// Sections of the top-level help.
const (
	groupRun      = "run"
	groupGate     = "gate"
	groupEvidence = "evidence"
)

// commands holds every top-level command's constructor, by help section.
var commands = map[string][]func() *cobra.Command{}

// register adds commands to a section of the help. Each command's file calls
// it from init.
func register(group string, constructors ...func() *cobra.Command) {
	commands[group] = append(commands[group], constructors...)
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
	root.PersistentFlags().Var(&leaseTTL, "lease-ttl-secs",
		"seconds that a lease lasts without renewal, 1 to 86400; only for runs that this command makes")
	root.AddGroup(
		&cobra.Group{ID: groupRun, Title: "Run and stop:"},
		&cobra.Group{ID: groupGate, Title: "Operate the gate:"},
		&cobra.Group{ID: groupEvidence, Title: "Read the evidence:"},
	)
	for group, constructors := range commands {
		for _, construct := range constructors {
			cmd := construct()
			cmd.GroupID = group
			root.AddCommand(cmd)
		}
	}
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
