package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/layout"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

func newPolicy() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy RUN [flags]",
		Short: "Show or set what a run and its descendants may do",
		Long: `Set what a run and its descendants may do, from their next call on. Each flag
replaces that part of the policy and leaves the rest. A list is separated by
commas; an empty one, as in --tools '', allows nothing. --deny and --ask take
one rule each, and those given replace the run's own; --deny '' leaves none.
With no flags, show the run's limits and those of its ancestors.`,
		Example: `  deadbolt policy worker --tools 'read,fs_*,deploy' --irreversible deploy
  deadbolt policy worker --spend-cap 20 --price search=0.01 --max-calls 5000
  deadbolt policy worker --deny 'git push' --ask 'send(to=*@example.org)'`,
	}
	var p admission.Policy
	check := addPolicyFlags(cmd.Flags(), &p)
	cmd.Flags().StringVar(&p.CommandCheck, "command-check", "", "give `hook` to apply rules on programs to the run's shell calls")
	asJSON := cmd.Flags().Bool("json", false, "with no other flag, show the policy as JSON")
	withRun(cmd, func(gate *admission.Gate, id string) error {
		// With --agent and nothing to set, scripts for DeadBolt 2.0 expect the usual line.
		if p.IsZero() && (*asJSON || !anyFlagGiven(cmd)) {
			return showPolicy(cmd, gate, id)
		}
		if len(p.OfflineTools) > 0 && p.Dest == nil && !cmd.Flags().Changed("agent") { // those scripts may set the two in either order
			if run, err := gate.Run(cmd.Context(), id); err == nil && run.Policy.Dest == nil {
				return usagef("--offline-tools limits nothing while run %s has no --dest; to allow no destination, add --dest ''", id)
			}
		}
		set := func(ctx context.Context, id string) error {
			err := gate.SetPolicy(ctx, id, p)
			if err == nil && p.SpendCap != nil {
				sayUnmetered(cmd, gate, id)
			}
			return err
		}
		if p.Deny == nil && p.Ask == nil {
			return confirm(cmd, set(cmd.Context(), id), "deadbolt policy %s", id)
		}
		before, _ := gate.Run(cmd.Context(), id)               // if that fails, so does the change
		applied := control.Apply(cmd.Context(), gate, id, set) // supervisors keep a copy of the rules
		if applied.Err == nil {
			sayDroppedRules(cmd, before.Policy, p)
		}
		return printApplied(cmd, applied, "policy %s")
	})
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *asJSON && !p.IsZero() {
			return usagef("--json shows the policy, so it goes with no flag that sets it")
		}
		err := check()
		if errors.Is(err, policy.ErrMalformedItem) { // scripts for DeadBolt 2.0 know it by this code
			err = &admission.Error{Code: admission.CodeNotFound, Message: err.Error()}
		}
		if err != nil {
			return failure{err}
		}
		return nil
	}
	return cmd
}

func anyFlagGiven(cmd *cobra.Command) (given bool) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { given = given || flag.Changed })
	return given
}

func showPolicy(cmd *cobra.Command, gate *admission.Gate, id string) error {
	run, err := gate.Run(cmd.Context(), id)
	if err != nil {
		return err
	}
	if run.Unreadable != "" {
		return errors.New(run.Unreadable)
	}
	binding, err := digest.BindingOf(cmd.Context(), gate, run)
	return show(cmd, binding, err, layout.Policy)
}

// addPolicyFlags defines a flag for each field of a policy, for every command and
// for job files. Call check once they are parsed: it refuses with the gate's
// codes, which scripts for DeadBolt 2.0 expect of the policy command.
func addPolicyFlags(fs *pflag.FlagSet, p *admission.Policy) (check func() error) {
	var outOfRange error
	dollars := func(text string) (admission.Money, error) {
		amount, err := admission.ParseMoney(text)
		outOfRange = cmp.Or(outOfRange, err)
		return amount, checkNumber(text)
	}
	list := func(kind option.Kind, into *[]string, name, usage string) {
		option.Add(fs, kind, name, usage, func(text string) error {
			if *into == nil {
				*into = []string{} // an empty list is not the same as none
			}
			*into = append(*into, option.Items(text)...)
			return nil
		})
	}

	list(option.Allowed, &p.Tools, "tools", "allow only the tools in this `list`, such as read,fs_*")
	list(option.Allowed, &p.Dest, "dest", "allow only the destinations in this `list`, such as *.example.com")
	list(option.Allowed, &p.OfflineTools, "offline-tools", "`list` of tools that need name no destination under --dest")
	list(option.Restricted, &p.Irreversible, "irreversible", "`list` of tools that need an approval for each call")
	clears := fs.Name() == "policy"
	addRuleFlag(fs, &p.Deny, "deny", "refuse the commands and calls that match this `rule`, such as 'git push'; may be repeated", clears)
	addRuleFlag(fs, &p.Ask, "ask", "hold the commands and calls that match this `rule` for an approval; may be repeated", clears)
	option.Add(fs, option.Number, "spend-cap", "let the run and its descendants spend this many `dollars`", func(text string) error {
		amount, err := dollars(text)
		p.SpendCap = &amount
		return err
	})
	option.Add(fs, option.Pairs, "price", "charge at least this for each call, as a list of `TOOL=DOLLARS`", func(text string) error {
		if p.Prices == nil {
			p.Prices = map[string]admission.Money{}
		}
		return addPrices(p.Prices, text, dollars)
	})
	addIntFlag(fs, "max-calls", "allow the run and its descendants this `number` of calls", func(n int64) { p.MaxCalls = &n })
	fs.BoolVar(&p.Record, "record", false, "keep each call's arguments and outcome in the store, for 'show'")
	return func() error { return cmp.Or(outOfRange, p.Validate()) }
}

func addPrices(prices map[string]admission.Money, list string, dollars func(string) (admission.Money, error)) error {
	for _, item := range option.Items(list) {
		tool, text, _ := strings.Cut(item, "=")
		tool = strings.TrimSpace(tool)
		price, err := dollars(text)
		if tool == "" || err != nil {
			return errors.New("want TOOL=DOLLARS, such as search=0.25")
		}
		if earlier, twice := prices[tool]; twice && earlier != price {
			return fmt.Errorf("%q is given two prices", tool)
		}
		prices[tool] = price
	}
	return nil
}

// checkNumber makes a non-number a usage error. Whether a number is in range is
// for the gate to say.
func checkNumber(s string) error {
	if _, err := strconv.ParseFloat(strings.TrimSpace(s), 64); errors.Is(err, strconv.ErrSyntax) {
		return errors.New("want a plain number of dollars, such as 2.50")
	}
	return nil
}
