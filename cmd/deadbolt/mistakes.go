package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
)

// Command lines that parse, or nearly do, but cannot mean what they say.

// noArgs is cobra.NoArgs without calling a stray word an unknown command.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return fmt.Errorf("unexpected argument %q; usage: %s", args[0], cmd.UseLine())
}

// commandArgs is the Args of a command that starts another. It refuses the
// slips that would start the wrong program, or the right one without a limit.
func commandArgs(cmd *cobra.Command, command []string) error {
	flags := cmd.Flags()
	var last *pflag.Flag // the option before the command
	for words := os.Args[:max(0, len(os.Args)-len(command))]; len(words) > 0; words = words[1:] {
		name, _, hasValue := strings.Cut(words[0], "=")
		var flag *pflag.Flag
		switch {
		case strings.HasPrefix(name, "--"):
			flag = flags.Lookup(name[2:])
		case !strings.HasPrefix(name, "-"):
		case len(name) == 2:
			flag = flags.ShorthandLookup(name[1:])
		case flags.Lookup(name[1:]) != nil: // -deadline=1h parses as -d -e adline=1h
			return fmt.Errorf("%s needs two dashes: -%[1]s", name)
		}
		last = flag
		if flag != nil && flag.NoOptDefVal == "" && !hasValue && len(words) > 1 {
			words = words[1:] // its value
		}
	}
	// "--tools ls rm -- ./agent" parses as the command "rm -- ./agent". In
	// "npm run x -- --flag", no command follows the dashes.
	dash := slices.Index(command, "--")
	isList := last != nil && (option.KindOf(last) == option.Allowed || option.KindOf(last) == option.Restricted)
	if dash >= 0 && isList && (dash == len(command)-1 || !strings.HasPrefix(command[dash+1], "-")) {
		return fmt.Errorf("%q stands before --; join the items of a list with commas, as in --%s a,b, or put -- before the command",
			command[0], last.Name)
	}
	return nil
}

// findRunForTool is runArg for a command that takes a run and a tool, in either
// order. If the tool is a run's id or name, it shows the command line that has
// them the other way round: as the error, or as a notice where both can be meant.
func findRunForTool(cmd *cobra.Command, gate *admission.Gate, run []string, tool string) (string, error) {
	if len(run) == 0 || run[0] == tool {
		return runArg(cmd, gate, run)
	}
	named, err := gate.Operator().Find(cmd.Context(), run[0])
	other, otherErr := gate.Operator().Find(cmd.Context(), tool)
	if otherErr != nil && !errors.Is(otherErr, admission.ErrBadRequest) { // which means several runs
		return named.ID, err
	}
	words := cmd.Flags().Args()
	swapped := fmt.Sprintf("%s '%s' '%s'", cmd.CommandPath(), words[1], words[0])
	advice := admission.Printable(fmt.Sprintf("the order is %s, so for the run %s use: %s", cmd.Use, tool, swapped))
	if errors.Is(err, admission.ErrNotFound) {
		return "", &admission.Error{Code: admission.CodeNotFound, Message: fmt.Sprintf("there is no run %q; %s", run[0], advice), Err: errSwapped}
	}
	if err == nil && (otherErr != nil || other.Live()) {
		fmt.Fprintf(cmd.ErrOrStderr(), "deadbolt: %s is taken for the tool; %s\n", tool, advice)
	}
	return named.ID, err
}

var errSwapped = errors.New("the run and the tool are swapped")

// withNameHint explains the not_found of a command that was given a run's name
// as --agent, which takes only ids.
func withNameHint(cmd *cobra.Command, err error) error {
	flag := cmd.Flags().Lookup("agent")
	takesName := strings.Contains(cmd.Use, "RUN")
	if flag == nil || !flag.Changed || !takesName || !errors.Is(err, admission.ErrNotFound) {
		return err
	}
	name := flag.Value.String()
	peek(cmd, func(gate *admission.Gate) {
		if run, findErr := gate.Operator().Find(cmd.Context(), name); findErr == nil && run.ID != name {
			advice := " is a run's name, and --agent takes only an id; give the name without --agent"
			err = &admission.Error{Code: admission.CodeNotFound, Message: name + advice}
		}
	})
	return err
}
