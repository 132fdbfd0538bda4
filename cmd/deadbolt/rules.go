package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
)

// addRuleFlag defines a flag that takes one rule each time. If clears, an empty
// text gives an empty list; at a launch it is more likely an unset variable.
func addRuleFlag(fs *pflag.FlagSet, into *[]string, name, usage string, clears bool) {
	option.Add(fs, option.Restricted, name, usage, func(text string) error {
		if text == "" && clears {
			*into = append([]string{}, *into...)
			return nil
		}
		rule, err := policy.ParseRule(text)
		if err == nil && !slices.Contains(*into, rule.String()) {
			*into = append(*into, rule.String())
		}
		return err
	})
}

// addArgumentsFlag defines --arguments for a call that is made in the working folder.
func addArgumentsFlag(cmd *cobra.Command, call *admission.Request) {
	call.Dir, _ = os.Getwd() // rules allow for an unknown folder
	cmd.Flags().Func("arguments", "the call's arguments, as a `JSON` object", func(text string) error {
		call.Arguments = []byte(text)
		value := jsontext.Value(text)
		if value.Kind() != '{' || !value.IsValid() {
			return errors.New(`want one JSON object, such as {"path":"a.txt"}`)
		}
		return nil
	})
}

// sayDroppedRules tells an operator who meant to add a rule that the list was replaced.
func sayDroppedRules(cmd *cobra.Command, before, given admission.Policy) {
	after := before.Replace(given)
	for _, rule := range slices.Concat(before.Deny, before.Ask) {
		if !slices.Contains(after.Deny, rule) && !slices.Contains(after.Ask, rule) {
			fmt.Fprintf(cmd.ErrOrStderr(), "deadbolt: the rule '%s' no longer applies, as the list was replaced; give it again to keep it\n",
				admission.Printable(rule))
		}
	}
}
