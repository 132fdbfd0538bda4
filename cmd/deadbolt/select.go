package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
)

// addLabelFlag adds a flag that collects KEY=VALUE pairs, repeated or in a list.
func addLabelFlag(fs *pflag.FlagSet, labels *map[string]string, usage string) {
	option.Add(fs, option.Pairs, "label,l", usage, func(text string) error { return addLabels(labels, text) })
}

func addLabels(labels *map[string]string, s string) error {
	items := option.Items(s)
	if len(items) == 0 { // as from an unset variable, which must not select every run
		return errBadLabel
	}
	if *labels == nil {
		*labels = map[string]string{}
	}
	for _, item := range items {
		key, value, _ := strings.Cut(item, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if !admission.ValidToken(key) || !admission.ValidToken(value) {
			return errBadLabel
		}
		if earlier, twice := (*labels)[key]; twice && earlier != value {
			return errors.New("a run has one value for each key")
		}
		(*labels)[key] = value
	}
	return nil
}

var errBadLabel = errors.New("want KEY=VALUE, each 1 to 128 of A-Z a-z 0-9 _ . : / -")

// addSelectFlags adds --label and --host, which fill in the filter it returns.
func addSelectFlags(cmd *cobra.Command) *admission.Filter {
	filter := new(admission.Filter)
	addLabelFlag(cmd.Flags(), &filter.Labels, "select the runs with this label; if repeated, with them all")
	cmd.Flags().Func("host", "select the runs on the host of this `name`", func(s string) error {
		filter.Host = s
		if s == "" {
			return errors.New("want a host's name, as 'deadbolt ps' shows it")
		}
		return nil
	})
	return filter
}

func selectsRuns(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("label") || cmd.Flags().Changed("host")
}

// runOrSelection is the Args of a command that takes one run, or a selection.
func runOrSelection(cmd *cobra.Command, args []string) error {
	if !selectsRuns(cmd) {
		return needsRun(0)(cmd, args)
	} else if namesRun(cmd, args) {
		return errors.New("give a run or a selection, not both")
	}
	return nil
}
