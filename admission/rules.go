package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/shell"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// ruling is a rule of a run that matches a call.
type ruling struct {
	by    *store.Run
	rule  string
	what  string // the part of the call that it matches
	doubt string // what cannot be read, if it matches only for that reason
}

// rulings are what the rules of a line of runs say of a call.
type rulings struct{ deny, ask *ruling }

// applyRules fails for a rule that this release cannot read, which a
// newer one may have stored.
func applyRules(req *attempt, line []*store.Run) (found rulings, err error) {
	s := subject{call: &req.Request}
	for _, run := range line {
		deny, badDeny := parseRules(run.Policy.Deny)
		ask, badAsk := parseRules(run.Policy.Ask)
		if badDeny != nil || badAsk != nil {
			return found, errorf(CodeUnavailable, "a rule of run %s cannot be read by this release: %v", run.ID, cmp.Or(badDeny, badAsk))
		}
		found.deny = cmp.Or(found.deny, s.match(deny, run))
		found.ask = cmp.Or(found.ask, s.match(ask, run))
	}
	return found, nil
}

// parsedRules spares a process that decides many calls from reading the same
// lists again for each.
var parsedRules = struct {
	sync.Mutex
	lists map[string]policy.Rules
}{lists: map[string]policy.Rules{}}

func parseRules(texts []string) (policy.Rules, error) {
	const maxLists = 256
	if len(texts) == 0 {
		return nil, nil
	}
	key := strconv.Itoa(len(texts)) + "\x00" + strings.Join(texts, "\x00") // no valid rule holds a zero byte
	parsedRules.Lock()
	defer parsedRules.Unlock()
	rules, known := parsedRules.lists[key]
	if known {
		return rules, nil
	}
	rules, err := policy.ParseRules(texts)
	if len(parsedRules.lists) >= maxLists {
		clear(parsedRules.lists)
	}
	if err == nil {
		parsedRules.lists[key] = rules
	}
	return rules, err
}

// subject is a call, with the commands in it once a rule needs them.
type subject struct {
	call       *policy.Call
	read       bool
	starts     []policy.Call
	unreadable error
}

func (s *subject) match(rules policy.Rules, run *store.Run) *ruling {
	hit, found := rules.Match(s.call)
	if found {
		r := &ruling{by: run, rule: hit.String(), what: "this call of " + s.call.Tool}
		if s.call.Kind == policy.Start {
			r.what = "this start of " + s.call.Tool
		}
		switch {
		case hit.Unsure && s.call.MCP && s.call.Alias == "" && strings.HasPrefix(strings.ToLower(hit.Name()), "mcp"):
			r.doubt = "no agent's hook has named the tool's server, so any server counts"
		case hit.Unsure:
			r.doubt = "an argument that the rule needs was not sent or cannot be read, or is a path in an unknown folder"
		}
		return r
	}
	if run.Policy.CommandCheck != policy.CheckHook || s.call.Kind != policy.ToolCall {
		return nil
	}
	// For a line that cannot be read, a rule with words is the clearer one to name.
	first := slices.IndexFunc(rules, policy.Rule.IsCommand)
	if first < 0 {
		first = slices.IndexFunc(rules, func(r policy.Rule) bool { return r.NamesProgram(nil) })
	}
	if first < 0 {
		return nil
	}
	if !s.read {
		s.starts, s.unreadable = shell.Starts(s.call)
		s.read = true
	}
	const plainly = "; a command that is written out plainly can be checked"
	var doubted *ruling
	what := "a command in this call of " + s.call.Tool
	if s.unreadable != nil {
		doubted = &ruling{run, rules[first].String(), what, s.unreadable.Error() + plainly}
	}
	for i := range s.starts {
		switch hit, found := rules.Match(&s.starts[i]); {
		case found && !hit.Unsure:
			return &ruling{by: run, rule: hit.String(), what: what}
		case found:
			doubted = &ruling{run, hit.String(), what, "some of its words, or its folder, are known only when it runs" + plainly}
		}
	}
	return doubted
}

// String says which rule refuses what. It quotes none of the call's arguments.
func (r *ruling) String() string {
	if r.doubt != "" {
		return fmt.Sprintf("the rule '%s' may forbid %s: %s", r.rule, r.what, r.doubt)
	}
	return fmt.Sprintf("the rule '%s' forbids %s", r.rule, r.what)
}

// checkRulesBind refuses a rule on a program that nothing would check in run.
// With onPath, that includes a bare name that is a program here.
func checkRulesBind(run *store.Run, given Policy, onPath bool) error {
	if run.Policy.CommandCheck != "" {
		return nil
	}
	rules, err := given.Rules()
	for _, rule := range rules {
		const remedy = "nothing checks the programs that run %s starts, so the rule '%s' would not bind; " +
			"add --command-check hook to check its shell calls"
		switch {
		case rule.IsCommand():
			return errorf(CodeBadRequest, remedy, run.ID, rule)
		case onPath && rule.NamesProgram(nil) && OnPath(rule, os.Getenv("PATH")):
			return errorf(CodeBadRequest, remedy+", or write '%[2]s()' for the tool alone", run.ID, rule)
		}
	}
	return err
}

// OnPath reports whether one of the folders in a value of PATH holds a file that rule names.
func OnPath(rule policy.Rule, path string) bool {
	return slices.ContainsFunc(filepath.SplitList(path), func(dir string) bool {
		pattern := filepath.Join(dir, rule.Name())
		if !strings.Contains(rule.Name(), "*") {
			_, err := os.Stat(pattern)
			return err == nil
		}
		files, _ := filepath.Glob(pattern)
		return len(files) > 0
	})
}

// ExplainCommand is [Gate.Explain] for the start of a command in dir, and for the
// starts that its words show it to make, as those of env or sh -c do.
func (g *Gate) ExplainCommand(ctx context.Context, run string, words []string, dir string) (Explanation, error) {
	starts, unreadable := shell.Command(words, dir)
	var worst Explanation
	for i, start := range starts {
		start.Run = run
		e, err := g.Explain(ctx, start)
		if err != nil || !e.Allowed && e.Code != CodeNeedsHuman {
			return e, err
		}
		if i == 0 || worst.Allowed {
			worst = e
		}
	}
	if unreadable != nil || len(starts) == 0 {
		return Explanation{Code: CodeBadRequest}, errorf(CodeBadRequest, "the command cannot be tried: %v",
			cmp.Or(unreadable, errors.New("it names no program")))
	}
	return worst, nil
}
