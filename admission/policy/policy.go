// Package policy defines what the gate decides on: a [Call], the [Policy] that
// limits a run, and [Money]. An [Action] is a call in the exact form that an
// operator approves beforehand.
//
// Write a policy as a struct literal, in which a field that is left out limits
// nothing. Check it with [Policy.Validate], and hand it to package admission to
// enforce. [Policy.Replace] and [Policy.Add] combine two policies, and
// [Policy.Widened] says whether a change would allow more. [Matches] and
// [MatchesDest] read the patterns in a policy's lists as the gate does.
//
// The package is pure: it opens nothing and reads no clock.
package policy

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Policy limits a run and all of its descendants. A nil field is not set,
// which differs from an empty list: no Tools at all denies every call.
//
// A tool may be listed as "*" or with a trailing "*". A destination may be
// listed as "*", or as "*.example.com" for the host names below that one.
type Policy struct {
	// Tools are the only tools allowed.
	Tools []string `json:"tools,omitzero"`
	// Dest are the only destinations allowed, compared without ASCII case.
	// Once it is set, a call without a destination must be in OfflineTools.
	Dest         []string `json:"dest,omitzero"`
	OfflineTools []string `json:"offline_tools,omitzero"`
	// Irreversible tools need an approval for each call.
	Irreversible []string `json:"irreversible,omitzero"`
	// Deny and Ask hold rules, as [ParseRule] reads them. A call that matches one
	// is denied, or needs an approval. A denial outranks a question.
	Deny []string `json:"deny,omitzero"`
	Ask  []string `json:"ask,omitzero"`
	// CommandCheck says what brings programs to this policy's rules: [CheckKernel]
	// or [CheckHook]. Without it, the gate refuses a rule that is about a program.
	CommandCheck string `json:"command_check,omitzero"`
	// SpendCap and MaxCalls limit the run and its descendants together.
	SpendCap *Money `json:"spend_cap,omitzero"`
	MaxCalls *int64 `json:"max_calls,omitzero"`
	// Prices are the least that a call of each tool is charged. A price of 0
	// also says that no amount in the tool's arguments is a cost.
	Prices map[string]Money `json:"prices,omitzero"`
	// Record keeps each call's arguments and result in the store. Once set, it stays so.
	Record bool `json:"record,omitzero"`
}

// The values of [Policy.CommandCheck].
const (
	// CheckKernel says that the run's supervisor hears of every start. Only it may say so.
	CheckKernel = "kernel"
	// CheckHook has the gate read the commands in each call of a shell tool.
	CheckHook = "hook"
)

// Rules returns the rules of Deny and then those of Ask.
func (p Policy) Rules() (Rules, error) {
	deny, badDeny := ParseRules(p.Deny)
	ask, badAsk := ParseRules(p.Ask)
	return append(deny, ask...), cmp.Or(badDeny, badAsk)
}

// IsZero reports whether no field is set.
func (p Policy) IsZero() bool { return reflect.ValueOf(p).IsZero() }

// LimitsTools reports whether p has a limit that binds only the tool calls that
// reach the gate. A spend cap binds more, and so does a command that the kernel checks.
func (p Policy) LimitsTools() bool {
	limited := p.Tools != nil || p.Dest != nil || p.MaxCalls != nil || len(p.Irreversible)+len(p.Prices) > 0
	if limited || p.CommandCheck != CheckKernel {
		return limited || len(p.Deny)+len(p.Ask) > 0
	}
	rules, err := p.Rules()
	return err != nil || slices.ContainsFunc(rules, func(r Rule) bool { return !r.IsCommand() })
}

// Clone returns a copy that shares no memory with p.
func (p Policy) Clone() Policy { return Policy{}.Replace(p) }

// Replace returns p with a copy of each field that q sets in place of its own.
func (p Policy) Replace(q Policy) Policy {
	replaceList(&p.Tools, q.Tools)
	replaceList(&p.Dest, q.Dest)
	replaceList(&p.OfflineTools, q.OfflineTools)
	replaceList(&p.Irreversible, q.Irreversible)
	replaceList(&p.Deny, q.Deny)
	replaceList(&p.Ask, q.Ask)
	p.CommandCheck = cmp.Or(q.CommandCheck, p.CommandCheck)
	if q.SpendCap != nil {
		p.SpendCap = new(*q.SpendCap)
	}
	if q.MaxCalls != nil {
		p.MaxCalls = new(*q.MaxCalls)
	}
	if q.Prices != nil {
		p.Prices = maps.Clone(q.Prices)
	}
	p.Record = p.Record || q.Record
	return p
}

func replaceList(list *[]string, with []string) {
	if with != nil {
		*list = slices.Clone(with)
	}
}

// Add is Replace, except that lists which restrict add up: the rules and
// irreversible tools of both stay, and p keeps the prices of tools that q does not price.
func (p Policy) Add(q Policy) Policy {
	sum := p.Replace(q)
	sum.Irreversible, sum.Deny, sum.Ask = union(sum.Irreversible, p.Irreversible), union(sum.Deny, p.Deny), union(sum.Ask, p.Ask)
	for tool, price := range p.Prices {
		if _, priced := sum.Prices[tool]; !priced {
			sum.Prices[tool] = price
		}
	}
	return sum
}

func union(list, more []string) []string {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// Widened names a field by which p.Replace(q) may allow what p does not, or "".
func (p Policy) Widened(q Policy) string {
	q = p.Replace(q)
	switch {
	case p.Tools != nil && !covers(p.Tools, q.Tools, Matches):
		return "tools"
	case p.Dest != nil && !covers(p.Dest, q.Dest, MatchesDest):
		return "destinations"
	case p.Dest != nil && !covers(p.OfflineTools, q.OfflineTools, Matches):
		return "offline tools"
	case !covers(q.Irreversible, p.Irreversible, Matches):
		return "irreversible tools"
	case !covers(q.Deny, p.Deny, slices.Contains), !covers(slices.Concat(q.Deny, q.Ask), p.Ask, slices.Contains):
		return "rules"
	case p.CommandCheck == CheckKernel && q.CommandCheck != CheckKernel:
		return "check of commands"
	case p.SpendCap != nil && *q.SpendCap > *p.SpendCap:
		return "spend cap"
	case p.MaxCalls != nil && *q.MaxCalls > *p.MaxCalls:
		return "limit of calls"
	}
	for _, tool := range slices.Concat(p.priced(), q.priced()) {
		old, wasPriced := p.Price(tool)
		price, priced := q.Price(tool)
		madeFree := priced && price == 0 && !wasPriced
		if price < old || madeFree {
			return "prices"
		}
	}
	return ""
}

// covers reports whether outer matches all that inner does.
func covers(outer, inner []string, matches func([]string, string) bool) bool {
	return !slices.ContainsFunc(inner, func(item string) bool { return !slices.Contains(outer, item) && !matches(outer, item) })
}

// NeedsApproval reports whether a call needs an approval because its tool is irreversible.
// It errs towards asking. An MCP server's tool counts whatever its case and separators,
// and so does each word of a name with spaces, which may be a list that lacks its commas.
func (p Policy) NeedsApproval(call *Call) bool {
	matches := Matches
	if call.MCP {
		matches = Resembles
	}
	if call.Alias != "" && Resembles(p.Irreversible, call.Alias) {
		return true
	}
	return matches(p.Irreversible, call.Tool) || slices.ContainsFunc(p.Irreversible, func(name string) bool {
		return matches(wordsOf(name), call.Tool)
	})
}

// wordsOf returns the words of a name that has spaces.
func wordsOf(name string) []string {
	if !strings.Contains(name, " ") {
		return nil
	}
	return strings.Fields(strings.TrimSuffix(name, " *"))
}

// Price returns the highest of the prices that match tool, and whether any does.
// As in NeedsApproval, each word of a name with spaces counts, unless that would make it free.
func (p Policy) Price(tool string) (highest Money, priced bool) {
	for pattern, price := range p.Prices {
		if Match(pattern, tool) || price > 0 && Matches(wordsOf(pattern), tool) {
			highest, priced = max(highest, price), true
		}
	}
	return highest, priced
}

func (p Policy) priced() []string { return slices.Sorted(maps.Keys(p.Prices)) }

// limited returns the tools that p's limits name, by the kind of limit.
func (p Policy) limited() []namedList {
	return []namedList{{"irreversible", p.Irreversible}, {"priced", p.priced()}, {"offline", p.OfflineTools}}
}

// Validate returns bad_request for a number out of range, for a malformed rule
// or list item, and for a limit on a tool that Tools lacks.
func (p Policy) Validate() error {
	if len(strings.Join(slices.Concat(p.Deny, p.Ask), " ")) > MaxRulesSize {
		return badRequest("the rules are over the limit of %d bytes together", MaxRulesSize)
	}
	_, badRule := p.Rules()
	err := cmp.Or(p.CheckAmounts(), badRule)
	if !slices.Contains([]string{"", CheckKernel, CheckHook}, p.CommandCheck) {
		return badRequest("the check of commands must be %s or %s", CheckKernel, CheckHook)
	}
	for _, list := range append(p.limited(), namedList{"allowed", p.Tools}) {
		for _, pattern := range list.patterns {
			err = cmp.Or(err, CheckPattern(pattern))
		}
	}
	for _, pattern := range p.Dest {
		err = cmp.Or(err, checkDestPattern(pattern))
	}
	if err != nil || len(p.Tools) == 0 {
		return err
	}
	return p.CheckNames(p.Tools, "the allowed tools")
}

// CheckAmounts is the part of Validate that concerns numbers.
func (p Policy) CheckAmounts() (err error) {
	if p.MaxCalls != nil && *p.MaxCalls < 0 {
		return badRequest("the limit of %d calls is negative; give 0 or more", *p.MaxCalls)
	}
	if p.SpendCap != nil {
		err = p.SpendCap.Check("spend cap")
	}
	for _, price := range p.Prices {
		err = cmp.Or(err, price.Check("price"))
	}
	return err
}
