package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/browser"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
)

func init() {
	register("operator", func(b *B) {
		// The sizes cannot take turns: the large one's processes would slow the
		// small one's listing, and flatter the ratio.
		var small, large map[string]float64
		b.Part(func(b *B) {
			d := newDesk(b, 20, 100_000)
			small = d.measure()
			d.history(small["the page comes up"])
		})
		b.Part(func(b *B) { large = newDesk(b, 200, 1_000_000).measure() })
		for _, measure := range []string{"report --since 1d", "report --since 1d --json", "pending", "the page comes up"} {
			if small[measure] > 0 && large[measure] > 0 {
				b.Report(Row{Measure: measure + ", 200 runs", Unit: Seconds, Figure: large[measure],
					Peer: "a tenth of the runs and records", PeerFigure: small[measure], Target: AtMostTimes(3)})
			}
		}
	})
}

// desk is an operator's view of a busy store.
type desk struct {
	*B
	w    *harness.World
	gate *admission.Gate
	runs int // that are live
	size string
}

// measure returns the medians that are to be compared between sizes.
func (d desk) measure() map[string]float64 {
	medians := map[string]float64{}
	for _, command := range []string{"report --since 1d", "report --since 1d --json", "pending"} {
		medians[command] = d.Interleave(40, func() time.Duration { return d.Time(d.w.Command(strings.Fields(command)...)) })[0].Median()
	}
	d.approvals()
	d.part(func(d desk) { medians["the page comes up"] = d.page() })
	return medians
}

// part is [B.Part], which closes the browser and the console that f starts.
func (d desk) part(f func(desk)) {
	d.Part(func(b *B) { f(desk{b, d.w.With(b), d.gate, d.runs, d.size}) })
}

// history adds ended runs and times the page again. bare is how long it took to come up before.
func (d desk) history(bare float64) {
	if bare == 0 { // there is no browser
		return
	}
	ctx, ended := context.Background(), 100_000
	if d.Quick {
		ended /= 10
	}
	d.size = fmt.Sprint(ended, " ended runs")
	fmt.Fprintln(os.Stderr, "making", d.size)
	inParallel(256, ended, func(int, int) {
		id := fmt.Sprintf("run-%x", rand.Uint64())
		_, err := d.gate.Issue(ctx, id, admission.Lease{})
		d.Must(err)
		admitCall(d.B, d.gate.Admit, admission.Request{Run: id, Tool: "read"})()
		_, err = d.gate.Supervision().End(ctx, id, admission.Ending{Reason: "completed"})
		d.Must(err)
	})
	d.w.OK("status", "run-0") // lets the mirror catch up
	d.part(func(d desk) {
		d.Report(Row{Measure: "the page comes up, " + d.size, Unit: Seconds, Figure: d.page(),
			Peer: "no ended runs", PeerFigure: bare, Target: AtMostTimes(3)})
	})
	d.part(desk.search)
}

// search times the history's screen, and a search that has to look at every run.
func (d desk) search() {
	page := browser.Start(d, d.w).NewPage().Go(strings.TrimSpace(d.w.Start("console").Await("/#").Stdout()))
	page.Shows("#live", "run-0")
	after := func(action, shown string) time.Duration {
		start := time.Now()
		page.Eval(action)
		painted(page, shown)
		return time.Since(start)
	}
	var opening, searching Samples
	for range 5 {
		page.Eval(`void (window.old = true, location.hash = "#/", location.reload())`)
		page.Until(`!window.old && live.children.length`)
		opening = append(opening, after(`location.hash = "#/history"`, `covered.textContent && past.children.length`))
		searching = append(searching, after(`search.value = "nobody", search.oninput()`, `!past.children.length`))
	}
	d.Report(Row{Measure: "the history opens, " + d.size, Unit: Seconds, Figure: opening.Median(), Target: AtMost(0.5)})
	d.Report(Row{Measure: "a search of them all", Unit: Seconds, Figure: searching.Median(), Target: AtMost(0.5)})
}

func newDesk(b *B, runs, records int) desk {
	if b.Quick {
		records /= 10
	}
	b.Notef("%d live runs, each of 3 processes, have %d records.", runs, records)
	fmt.Fprintf(os.Stderr, "starting %d runs and making %d records\n", runs, records)
	ctx, w := context.Background(), b.World()
	for i := range runs {
		w.OK("run", "--detach", "--agent", fmt.Sprint("run-", i), "--deadline", "20m", "--approval-wait", "1m",
			"--tools", "read,edit,fetch,send", "--irreversible", "send", "--spend-cap", "100", "--",
			"sh", "-c", `echo "$DEADBOLT_SOCK $DEADBOLT_ADMISSION_TOKEN" >$DEADBOLT_AGENT; exec sleep 1200`)
	}
	gate, err := admission.Open(ctx, admission.Options{Paths: admission.Paths{DB: w.DB, Events: w.Events}})
	b.Must(err)
	b.Cleanup(func() { gate.Close() })

	// An allow is two records, and one call in twenty is denied, which is three.
	errs := make(chan error, runs)
	for i := range runs {
		go func() {
			var failure error
			for call, made := 0, 0; made < records/runs && failure == nil; call, made = call+1, made+2 {
				request := admission.Request{Run: fmt.Sprint("run-", i), Tool: []string{"read", "edit", "fetch"}[call%3]}
				if call%20 == 0 {
					request.Tool, made = "shell", made+1
				}
				_, failure = gate.Admit(ctx, request)
			}
			errs <- failure
		}()
	}
	for range runs {
		b.Must(<-errs)
	}
	d := desk{b, w, gate, runs, fmt.Sprint(runs, " runs")}
	for i := range runs / 20 {
		d.ask(fmt.Sprint("run-", i+1))
	}
	w.OK("status", "run-0") // lets the mirror catch up
	return d
}

func (d desk) call(run string) admission.Request {
	return admission.Request{Run: run, Tool: "send", Arguments: fmt.Appendf(nil, `{"n":%d}`, rand.Int())}
}

// ask leaves a new request, and returns its id.
func (d desk) ask(run string) string {
	denial, err := d.gate.Admit(context.Background(), d.call(run))
	if denial.RequestID == "" {
		d.Fatalf("%s left no request: %s %v", run, denial.Note, err)
	}
	return denial.RequestID
}

// approvals times from the launch of deadbolt approve until a call that is held
// on its run's socket has been told to go.
func (d desk) approvals() {
	ctx := context.Background()
	socket, token, _ := strings.Cut(d.w.Await("run-0"), " ")
	client := &sidecar.Client{Address: socket, AdmissionToken: token}
	defer client.Close()
	samples := d.Interleave(60, func() time.Duration {
		call := d.call("run-0")
		denial, err := client.Admit(ctx, call)
		d.Must(err)
		var released time.Time
		answer := make(chan error, 1)
		go func() {
			decision, err := client.Await(ctx, call, denial)
			released = time.Now()
			answer <- cmp.Or(err, decision.Err())
		}()
		time.Sleep(30 * time.Millisecond) // for the call to be held
		start := time.Now()
		d.Time(d.w.Command("approve", "--request", denial.RequestID))
		d.Must(<-answer)
		return released.Sub(start)
	}, func() time.Duration { return d.Time(d.w.Command("approve", "--request", d.ask("run-0"))) })
	for _, p := range []float64{50, 95} {
		d.Report(Row{Measure: fmt.Sprintf("approve releases a held call, %d runs, p%.0f", d.runs, p), Unit: Seconds,
			Figure: samples[0].Percentile(p),
			Peer:   "approve with no call held", PeerFigure: samples[1].Percentile(p), Target: AtMost(0.05)})
	}
}

// page times the console in Chromium, and returns how long it takes to come up.
func (d desk) page() float64 {
	if _, err := browser.Find(); err != nil {
		d.Skipf("the page is timed in Chromium: %v", err)
	}
	link := strings.TrimSpace(d.w.Start("console").Await("/#").Stdout())
	chromium := browser.Start(d, d.w)
	open := func() (*browser.Page, time.Duration) {
		page := chromium.NewPage()
		start := time.Now()
		page.Go(link).Until(`location.protocol === "http:"`)
		painted(page, fmt.Sprintf(`document.querySelectorAll("#live .run").length === %d`, d.runs))
		return page, time.Since(start)
	}
	comesUp := d.Interleave(15, func() time.Duration {
		page, took := open()
		page.Close()
		return took
	})

	page, _ := open()
	change := func(apply func() (shown string)) Trial {
		return func() time.Duration {
			time.Sleep(rand.N(300 * time.Millisecond)) // to meet the page at any point of its cycle
			start := time.Now()
			painted(page, apply())
			return time.Since(start)
		}
	}
	ctx := context.Background()
	samples := d.Interleave(20, change(func() string {
		return fmt.Sprintf(`document.querySelector("#inbox-count").textContent === "%d"`, d.askAndCount())
	}), change(func() string {
		_, err := d.gate.Admit(ctx, admission.Request{Run: "run-0", Tool: "read"})
		run, runErr := d.gate.Run(ctx, "run-0")
		d.Must(cmp.Or(err, runErr))
		return fmt.Sprintf(`document.querySelector('[data-run="run-0"] .calls dd').textContent === "%d"`, run.Calls)
	}))
	for i, what := range []string{"a request", "an allowed call"} {
		for _, p := range []float64{50, 95} {
			d.Report(Row{Measure: fmt.Sprintf("the page shows %s, %s, p%.0f", what, d.size, p), Unit: Seconds,
				Figure: samples[i].Percentile(p), Target: AtMost(0.5)})
		}
	}
	return comesUp[0].Median()
}

// askAndCount spreads its requests over the runs, as each may have only so many.
func (d desk) askAndCount() int {
	d.ask(fmt.Sprint("run-", rand.N(d.runs)))
	requests, err := d.gate.Inbox(context.Background(), "")
	d.Must(err)
	return len(requests)
}

// painted returns after the first frame for which a JavaScript condition holds.
func painted(page *browser.Page, condition string) {
	page.Eval(`new Promise(done => { const look = () => ` + condition + ` ? setTimeout(done) : requestAnimationFrame(look);
		requestAnimationFrame(look) })`)
}
