package admission

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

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
		r.Detail, p.DetailHash = storedDetail{Detail: Detail{ExitCode: result.ExitCode, Error: ErrorTail(result.Error)}}.seal()
	}
	return s.gate.updateRun(store.About(ctx, id), store.Routine, id, func(t *txn, run *store.Run) error {
		t.write(run, evidence.Result, p, r)
		return nil
	})
}

// Start is the start of a program that needed no decision.
type Start struct {
	// Call has its Run, Program and Dir.
	Call Request
	// At is when it happened, by [time.Now]. Zero is now.
	At time.Time
}

// Started records starts in one commit. It skips those of runs without [Policy.Record].
func (s Supervision) Started(ctx context.Context, starts ...Start) error {
	attempts := make([]*attempt, len(starts))
	for i, start := range starts {
		start.Call.Kind = policy.Start
		attempts[i] = Caller{}.prepare(start.Call)
		if attempts[i].malformed != nil {
			return attempts[i].malformed
		}
	}
	return s.gate.update(ctx, store.Routine, func(t *txn) error {
		now := time.Now()
		for i, a := range attempts {
			line, err := t.ancestry(t.lookup(a.Run))
			if err != nil {
				return err
			}
			if records(line) {
				p, r := payload{Tool: a.Tool, CallKind: policy.Start}, store.Record{Note: callNote(a.ID, "")}
				r.Detail, p.DetailHash = storedDetail{a.detail(), now.Sub(cmp.Or(starts[i].At, now)).Milliseconds()}.seal()
				t.write(line[0], evidence.Start, p, r)
			}
		}
		return nil
	})
}
