package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// What the operator's commands have in common. Arguments and flags are checked
// by cobra, before RunE, so that a usage error never makes a store.

// withGate makes cmd call f on an open gate, and returns cmd.
func withGate(cmd *cobra.Command, f func(*admission.Gate, []string) error) *cobra.Command {
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		gate, err := openGate(cmd)
		if err != nil {
			return noteStoreError(cmd, "open", err)
		}
		defer gate.Close()
		return noteStoreError(cmd, "operation", f(gate, args))
	}
	return cmd
}

// noteStoreError returns err. For a failure of the store, it first prints the line
// that DEADBOLT_STORE_DIAGNOSTICS asks for.
func noteStoreError(cmd *cobra.Command, stage string, err error) error {
	if errors.Is(err, admission.ErrUnavailable) && os.Getenv("DEADBOLT_STORE_DIAGNOSTICS") == "1" {
		errno, _ := errors.AsType[unix.Errno](err)
		fmt.Fprintf(cmd.ErrOrStderr(), "deadbolt store_error stage=%s code=%s\n", stage, cmp.Or(unix.ErrnoName(errno), "store"))
	}
	return err
}

// withRun is withGate for a command on the one run that its arguments name. If
// the command has Args that make the run optional, id is "" for none.
func withRun(cmd *cobra.Command, f func(gate *admission.Gate, id string) error) *cobra.Command {
	addAgentFlag(cmd)
	if cmd.Args == nil {
		cmd.Args = needsRun(0)
	}
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		id, err := runArg(cmd, gate, args)
		if err != nil {
			return err
		}
		return f(gate, id)
	})
}

// needsRun accepts a run, as --agent or as an argument, and that many other
// arguments.
func needsRun(others int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		want := others + 1
		if cmd.Flags().Changed("agent") {
			want--
		}
		switch {
		case len(args) > want:
			return fmt.Errorf("unexpected argument %q", args[want])
		case len(args) < want && others == 0:
			return errors.New("name a run, with --agent ID or as an argument")
		case len(args) < want:
			return errors.New("too few arguments; usage: " + cmd.UseLine())
		}
		return nil
	}
}

// namesRun reports whether a command whose run is optional was given one.
func namesRun(cmd *cobra.Command, args []string) bool {
	return len(args) > 0 || cmd.Flags().Changed("agent")
}

// mayNameRun is needsRun(0) where the run is optional.
func mayNameRun(cmd *cobra.Command, args []string) error {
	if !namesRun(cmd, args) {
		return nil
	}
	// To a filter an empty id means every run, as an unset shell variable must not.
	// Only status has an answer for it.
	if cmd.Name() != "status" && slices.Concat(args, []string{cmd.Flag("agent").Value.String()})[0] == "" {
		return errors.New("the run's id or name is empty")
	}
	return needsRun(0)(cmd, args)
}

func requireFlags(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}

// family returns a command that only holds others. Left to itself, cobra would
// answer a mistyped subcommand with help and success.
func family(cmd *cobra.Command, members ...*cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(*cobra.Command, []string) error { return usagef("%s needs a subcommand", cmd.Name()) }
	cmd.AddCommand(members...)
	return cmd
}

// say prints one line of a command's result.
func say(cmd *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintf(cmd.OutOrStdout(), format+"\n", args...)
	return err
}

// confirm returns the error of a change, or else prints the line that says it was made.
func confirm(cmd *cobra.Command, err error, format string, args ...any) error {
	if err != nil {
		return err
	}
	return say(cmd, format, args...)
}

// show returns the error of a lookup, or else prints its value: as JSON under
// --json, and otherwise with text.
func show[T any](cmd *cobra.Command, value T, err error, text func(io.Writer, T) error) error {
	if err != nil {
		return err
	}
	if switchedOn(cmd, "json") {
		return sayJSON(cmd, value)
	}
	return text(cmd.OutOrStdout(), value)
}

// sayJSON prints value as one line that is safe on a terminal.
func sayJSON(cmd *cobra.Command, value any) error {
	line, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		return err
	}
	return say(cmd, "%s", admission.Printable(string(line)))
}

func secondsOrDash(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return strconv.FormatInt(admission.Seconds(t), 10)
}
