package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func init() { register("show", benchShow) }

// benchShow times the story of one long run, beside a plain listing of its records.
func benchShow(b *B) {
	ctx, w, calls := context.Background(), b.World(), 100_000
	if b.Quick {
		calls /= 10
	}
	gate, err := admission.Open(ctx, admission.Options{Paths: admission.Paths{DB: w.DB, Events: w.Events}})
	b.Must(err)
	b.Cleanup(func() { gate.Close() })
	for _, run := range []string{"recorded", "plain"} {
		_, err := gate.Issue(ctx, run, admission.Lease{TTL: time.Hour})
		b.Must(cmp.Or(err, gate.SetPolicy(ctx, run, admission.Policy{Tools: []string{"Bash", "Read", "Edit"}, Record: run == "recorded"})))
		const callers = 32
		errs := make(chan error, callers)
		for first := range callers {
			go func() {
				var err error
				for i := first; i < calls && err == nil; i += callers {
					err = playCall(ctx, gate, run, i)
				}
				errs <- err
			}()
		}
		for range callers {
			b.Must(<-errs)
		}
	}
	w.OK("verify") // which also waits for the mirror

	trial := func(command string) Trial {
		return func() time.Duration { return b.Time(w.Command(strings.Fields(command)...)) }
	}
	commands := []string{"show recorded", "show plain", "show recorded --all", "show recorded --json"}
	samples := b.Interleave(5, trial(commands[0]), trial(commands[1]), trial(commands[2]), trial(commands[3]), trial("events recorded"))
	for i, command := range commands {
		row := Row{Measure: fmt.Sprintf("%s, %d calls", command, calls), Unit: Seconds, Figure: samples[i].Median(),
			Peer: "events recorded", PeerFigure: samples[len(commands)].Median()}
		if i < 2 {
			row.Target = AtMost(1)
		}
		b.Report(row)
	}
}

// playCall makes one call of a coding agent's night, and reports its result. No
// two commands or edits are alike, one command in ten fails, and a few calls are denied.
func playCall(ctx context.Context, gate *admission.Gate, run string, i int) error {
	call, result := admission.Request{Run: run, Dir: "/work/repo"}, admission.Result{Outcome: admission.Succeeded}
	file := fmt.Sprintf("/work/repo/pkg%d/file%d.go", i%97, i%53)
	switch {
	case i%1000 == 999:
		call.Tool, call.Arguments = "WebFetch", fmt.Appendf(nil, `{"url":"https://example.org/%d"}`, i)
	case i%3 == 0:
		call.Tool = "Bash"
		call.Arguments = fmt.Appendf(nil, `{"command":"go test ./pkg%d -run Test%d","description":"Run the test"}`, i%97, i)
		if i%10 == 0 {
			result = admission.Result{Outcome: admission.Failed, ExitCode: 1, Error: strings.Repeat("--- FAIL: Test\n", 10)}
		}
	case i%3 == 1:
		call.Tool, call.Arguments = "Read", fmt.Appendf(nil, `{"file_path":%q}`, file)
	default:
		code := strings.Repeat(fmt.Sprintf("\tx := f(%d)\n", i), 8)
		call.Tool, call.Arguments = "Edit", fmt.Appendf(nil, `{"file_path":%q,"old_string":%q,"new_string":%q}`, file, code, code+"\n")
	}
	decision, err := gate.Admit(ctx, call)
	if err != nil {
		return err
	}
	result.Ref = decision.CallID
	return gate.Supervision().Finished(ctx, run, result)
}
