package starts

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

type oneRun struct{}

func (oneRun) Runs() []string                    { return []string{"job"} }
func (oneRun) RunOf(procgroup.Identity) string   { return "job" }
func (oneRun) ApprovalWait(string) time.Duration { return 0 }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An older kernel restarts a held start at every signal.
func TestARestartedStartUsesOneApprovalAndNoneAfterAStop(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	gate, err := admission.Open(t.Context(), admission.Options{Paths: admission.Paths{DB: dir + "/db", Events: dir + "/events"}})
	must(t, err)
	defer gate.Close()
	rules := admission.Policy{Ask: []string{"git push"}, CommandCheck: policy.CheckKernel}
	_, err = gate.Supervision().Claim(t.Context(), admission.Claim{ID: "job", Policy: rules})
	must(t, err)
	work, stop := context.WithCancel(t.Context())
	defer stop()
	judge := NewJudge(work, gate, oneRun{}, func() []string { return nil })
	me, err := procgroup.Self()
	must(t, err)
	decide := func(words string) error { // is interrupted as soon as it has to wait
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		program := policy.Program{Names: []string{"git"}, Words: strings.Fields(words)}
		return judge.Decide(ctx, Start{Process: me, Programs: []policy.Program{program}}, func(string) { interrupt() })
	}

	for range 3 {
		if err := decide("push"); !errors.Is(err, context.Canceled) {
			t.Fatalf("before the approval: %v", err)
		}
	}
	requests, err := gate.Inbox(t.Context(), "job")
	if err != nil || len(requests) != 1 {
		t.Fatalf("the inbox has %v, %v", requests, err)
	}
	_, err = gate.ApproveRequest(t.Context(), requests[0].ID)
	must(t, err)
	<-judge.trials.latest[me].closed
	must(t, decide("push"))
	must(t, decide("-c by=shim push"))
	stop()
	if decide("push") == nil {
		t.Error("the approval outlasts the stop")
	}
}

func TestCutKeepsWholeWordsAndSaysThatMoreFollow(t *testing.T) {
	whole := Start{Programs: []policy.Program{{Words: []string{"one", "two", "three"}}}}
	cut := whole.Cut(9).Programs[0]
	if len(cut.Words) != 2 || !cut.More || whole.Programs[0].More || whole.Cut(14).Programs[0].More {
		t.Errorf("cut = %+v", cut)
	}
}
