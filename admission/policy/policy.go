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
	// SpendCap and MaxCalls limit the run and its descendants together.
	SpendCap *Money `json:"spend_cap,omitzero"`
	MaxCalls *int64 `json:"max_calls,omitzero"`
	// Prices are the least that a call of each tool is charged. A price of 0
	// also says that no amount in the tool's arguments is a cost.
	Prices map[string]Money `json:"prices,omitzero"`
	// Record keeps each call's arguments and result in the store. Once set, it stays so.
	Record bool `json:"record,omitzero"`
}

// IsZero reports whether no field is set.
func (p Policy) IsZero() bool { return reflect.ValueOf(p).IsZero() }

// Clone returns a copy that shares no memory with p.
func (p Policy) Clone() Policy { return Policy{}.Replace(p) }

// Replace returns p with a copy of each field that q sets in place of its own.
func (p Policy) Replace(q Policy) Policy {
	replaceList(&p.Tools, q.Tools)
	replaceList(&p.Dest, q.Dest)
	replaceList(&p.OfflineTools, q.OfflineTools)
	replaceList(&p.Irreversible, q.Irreversible)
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

// Add is Replace, except that lists which restrict add up: the irreversible
// tools of both stay so, and p keeps the prices of tools that q does not price.
func (p Policy) Add(q Policy) Policy {
	sum := p.Replace(q)
	for _, tool := range p.Irreversible {
		if !slices.Contains(sum.Irreversible, tool) {
			sum.Irreversible = append(sum.Irreversible, tool)
		}
	}
	for tool, price := range p.Prices {
		if _, priced := sum.Prices[tool]; !priced {
			sum.Prices[tool] = price
		}
	}
	return sum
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
	return matches(p.Irreversible, call.Tool) || slices.ContainsFunc(p.Irreversible, func(name string) bool {
		return strings.Contains(name, " ") && matches(strings.Fields(strings.TrimSuffix(name, " *")), call.Tool)
	})
}

// Price returns the highest of the prices that match tool, and whether any does.
func (p Policy) Price(tool string) (highest Money, priced bool) {
	for pattern, price := range p.Prices {
		if Match(pattern, tool) {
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

// Validate returns bad_request for a number out of range, for a list item that
// is neither a name nor a pattern, and for a limit on a tool that Tools lacks.
func (p Policy) Validate() error {
	err := p.CheckAmounts()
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
