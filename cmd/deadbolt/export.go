package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
)

func newExport() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "export RUN",
		Short:   "Write a run's records, one a line, for programs",
		Example: "  deadbolt export worker --children --out worker.jsonl",
		Args:    needsRun(0),
	}
	addAgentFlag(cmd)
	var options evidence.ExportOptions
	cmd.Flags().BoolVar(&options.Children, "children", false, "include the run's descendants")
	cmd.Flags().Func("json", "write key=value in place of JSON if this `bool` is false (default true)", func(s string) error {
		asJSON, err := strconv.ParseBool(s)
		options.Text = !asJSON
		if err != nil {
			return errors.New("want true or false")
		}
		return nil
	})
	write := addOutFlag(cmd)
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		id, err := runArg(cmd, gate, args)
		if errors.Is(err, admission.ErrNotFound) && len(args) > 0 {
			id, err = args[0], nil // an id with no run may have denials on record
		}
		if err != nil {
			return err
		}
		return write(gate, "", func(w io.Writer) error { return evidence.Export(cmd.Context(), w, gate, id, options) })
	})
}

func newIncident() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "incident RUN",
		Short:   "Sum up a run and its descendants as one JSON object",
		Example: "  deadbolt incident worker --out incident.json",
	}
	addAgentFlag(cmd)
	// Scripts for DeadBolt 2.0 pass these, bare or followed by a value, to no effect.
	for _, name := range []string{"json", "children"} {
		cmd.Flags().Bool(name, true, "ignored")
		cmd.Flags().Lookup(name).Hidden = true
	}
	withoutValues := func(args []string) []string {
		if !cmd.Flags().Changed("json") && !cmd.Flags().Changed("children") {
			return args
		}
		return slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "true" || arg == "false" })
	}
	cmd.Args = func(_ *cobra.Command, args []string) error { return needsRun(0)(cmd, withoutValues(args)) }
	write := addOutFlag(cmd)
	return withGate(cmd, func(gate *admission.Gate, args []string) error {
		id, err := runArg(cmd, gate, withoutValues(args))
		if err != nil {
			return err
		}
		incident, err := gate.Operator().Incident(cmd.Context(), id)
		if err != nil {
			return err
		}
		return write(gate, "\n", func(w io.Writer) error { return incident.Export(cmd.Context(), w, gate) })
	})
}

// addOutFlag returns a function that sends what fill writes to the chosen file,
// or else to stdout, followed there by end.
func addOutFlag(cmd *cobra.Command) func(gate *admission.Gate, end string, fill func(io.Writer) error) error {
	path := cmd.Flags().String("out", "", "replace this `file`, with mode 0600, instead of printing")
	return func(gate *admission.Gate, end string, fill func(io.Writer) error) (err error) {
		switch {
		case !cmd.Flags().Changed("out"):
			err = fill(cmd.OutOrStdout())
			if err == nil && end != "" {
				_, err = io.WriteString(cmd.OutOrStdout(), end)
			}
		case belongsTo(gate.Paths(), *path):
			err = errors.New("it is one of the store's own files; choose another")
		default:
			err = replaceFile(*path, fill)
		}
		if err == nil || errors.As(err, new(codedError)) {
			return err
		}
		return &admission.Error{Code: admission.CodeUnavailable, Message: fmt.Sprintf("cannot write %q: %v", *path, err), Err: err}
	}
}

func belongsTo(store admission.Paths, path string) bool {
	target, err := os.Stat(path)
	return err == nil && slices.ContainsFunc([]string{store.DB, store.DB + "-wal", store.DB + "-shm", store.Events}, func(file string) bool {
		own, err := os.Stat(file)
		return err == nil && os.SameFile(own, target)
	})
}

// replaceFile keeps an existing file whole until its successor is.
func replaceFile(path string, fill func(io.Writer) error) error {
	info, err := os.Stat(path)
	// Replacing the file behind /dev/stdout would lose all else that is written there.
	if stdout, _ := os.Stdout.Stat(); os.SameFile(info, stdout) {
		return fill(os.Stdout)
	}
	if err == nil && !info.Mode().IsRegular() {
		stream, err := os.OpenFile(path, os.O_WRONLY, 0) // a device or a pipe
		if err != nil {
			return err
		}
		return errors.Join(fill(stream), stream.Close())
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".deadbolt-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(fill(draft), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
