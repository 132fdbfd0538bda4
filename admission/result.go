package admission

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Result is what became of an allowed call, by the word of whoever ran it.
type Result struct {
	// Ref is the call's [Request.Ref], or its [Decision.CallID].
	Ref     string  `json:"ref"`
	Outcome Outcome `json:"outcome"`
	// ExitCode and Error tell of a failure, as far as they are known.
	ExitCode int    `json:"exit_code,omitzero"`
	Error    string `json:"error,omitzero"`
}

// Outcome says how a call ended.
type Outcome string

// The outcomes.
const (
	Succeeded Outcome = "ok"
	Failed    Outcome = "failed"
	// Returned is for a host that reports a failure and a success alike.
	Returned Outcome = "returned"
)

// ErrorTail returns as much of an error as is recorded. That is its end, where a
// command says why it failed.
func ErrorTail(s string) string {
	s = strings.TrimSpace(s)
	if len(s) <= MaxRecordedError {
		return s
	}
	return "…" + strings.ToValidUTF8(s[len(s)-MaxRecordedError+len("…"):], "")
}

// maxUnfinished is how many of its latest allows a Gate can take a Result for.
const maxUnfinished = 4096

// unfinished holds the recorded allows that have no Result yet. As each Result
// takes one away, no caller can store more results than it was allowed calls.
type unfinished struct {
	mu    sync.Mutex
	calls []unfinishedCall // oldest first
}

type unfinishedCall struct{ run, id, ref, tool string }

func (u *unfinished) add(a *attempt) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.calls) == maxUnfinished {
		u.calls = u.calls[1:]
	}
	u.calls = append(u.calls, unfinishedCall{a.Run, a.ID, text.Shorten(a.Ref, text.MaxToken), a.Tool})
}

// take prefers the latest call, as an earlier one that is alike may never have run.
func (u *unfinished) take(run, ref string) (unfinishedCall, bool) {
	ref = text.Shorten(ref, text.MaxToken)
	u.mu.Lock()
	defer u.mu.Unlock()
	for i, call := range slices.Backward(u.calls) {
		if call.run == run && (call.id == ref || call.ref == ref) {
			u.calls = slices.Delete(u.calls, i, i+1)
			return call, true
		}
	}
	return unfinishedCall{}, false
}

// Finished records the result of a call that this Gate allowed, in a run with
// [Policy.Record]. It ignores any other, and a second result of the same call.
func (s Supervision) Finished(ctx context.Context, id string, result Result) error {
	if result.Ref == "" || !slices.Contains([]Outcome{Succeeded, Failed, Returned}, result.Outcome) {
		return errorf(CodeBadRequest, "a result needs the ref of its call, and the outcome ok, failed or returned")
	}
	call, found := s.gate.unfinished.take(id, result.Ref)
	if !found {
		return nil
	}
	p, r := payload{Tool: call.tool, Outcome: string(result.Outcome)}, store.Record{Note: callNote(call.id, "")}
	if result.Outcome == Failed {
		r.Detail, p.DetailHash = Detail{ExitCode: result.ExitCode, Error: ErrorTail(result.Error)}.seal()
	}
	return s.gate.updateRun(store.About(ctx, id), store.Routine, id, func(t *txn, run *store.Run) error {
		t.write(run, evidence.Result, p, r)
		return nil
	})
}

// Started records, in one commit, starts of programs that needed no decision.
// Each call has its Run, Program and Dir. Runs without [Policy.Record] are skipped.
func (s Supervision) Started(ctx context.Context, calls ...Request) error {
	starts := make([]*attempt, len(calls))
	for i, call := range calls {
		call.Kind = policy.Start
		starts[i] = Caller{}.prepare(call)
		if starts[i].malformed != nil {
			return starts[i].malformed
		}
	}
	return s.gate.update(ctx, store.Routine, func(t *txn) error {
		for _, a := range starts {
			line, err := t.ancestry(t.lookup(a.Run))
			if err != nil {
				return err
			}
			if records(line) {
				p, r := payload{Tool: a.Tool, CallKind: policy.Start}, store.Record{Note: callNote(a.ID, "")}
				r.Detail, p.DetailHash = a.detail().seal()
				t.write(line[0], evidence.Start, p, r)
			}
		}
		return nil
	})
}
