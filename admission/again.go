package admission

import (
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// prior is what a call's first admission has settled. See [policy.Call.AdmittedAs].
type prior struct {
	runs     []*store.Run // the end of the line, which has counted and charged it
	paid     Money
	approved bool
}

func priorOf(req *attempt, f facts) prior {
	at := slices.IndexFunc(f.line, func(run *store.Run) bool { return run.ID == req.AdmittedAs })
	if at < 0 {
		return prior{}
	}
	first, settled := *req, facts{line: f.line[at:]}
	first.Tool, first.Alias, first.MCP = req.Alias, req.Tool, false
	settled.rules, _ = applyRules(&first, settled.line) // the whole line's have been read
	return prior{settled.line, costOf(&first, settled.line), needsApproval(&first, settled) != nil}
}

// undone returns line as if the first admission had used nothing up. All else still
// binds, so a kill, a pause or a clip between the two stops the call.
func (e prior) undone(line []*store.Run) []*store.Run {
	if e.runs == nil {
		return line
	}
	line = slices.Clone(line)
	for i := len(line) - len(e.runs); i < len(line); i++ {
		run := *line[i]
		run.Spent -= int64(e.paid)
		run.Policy.MaxCalls, run.Capped = nil, false
		line[i] = &run
	}
	return line
}

// chargeAgain counts a call in the runs that have not yet, and charges the others any higher price.
func (t *txn) chargeAgain(f facts, cost Money) {
	fresh := f.line[:len(f.line)-len(f.earlier.runs)]
	t.charge(f.line, max(0, cost-f.earlier.paid), 0)
	for _, run := range fresh {
		run.Spent += int64(f.earlier.paid)
		run.Calls++
		t.saveMeter(run)
	}
}

// among reports whether either of the call's names matches one of the patterns.
func (a *attempt) among(patterns []string) bool {
	return policy.Matches(patterns, a.Tool) || a.Alias != "" && policy.Matches(patterns, a.Alias)
}
