package acceptance_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/model"
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// dimeReply costs $0.10 from claude-opus-5-6.
var dimeReply = model.Usage{Input: 5000, Output: 4000}

const dime = admission.Dollar / 10

// asksModel is a program on Anthropic's API. Arguments: how many requests each of
// its loops makes at most, and how many loops run at once. It outlives SIGTERM.
var asksModel = harness.NewRole("asks-model", func(args []string) int {
	signal.Ignore(syscall.SIGTERM)
	requests, _ := strconv.Atoi(args[0])
	loops, _ := strconv.Atoi(args[1])
	var all sync.WaitGroup
	for range loops {
		all.Go(func() {
			for range requests {
				err := askModel(os.Getenv("ANTHROPIC_BASE_URL"))
				if err != nil {
					fmt.Println(err)
					return
				}
				fmt.Println("answered")
			}
		})
	}
	all.Wait()
	return 0
})

func askModel(base string) error {
	body := `{"model":"` + cmp.Or(os.Getenv("MODEL"), "claude-opus-5-6") + `","stream":true,"max_tokens":8000,"messages":["SECRET-PROMPT"]}`
	req, err := http.NewRequest(http.MethodPost, base+"/v1/messages", strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("X-Api-Key", os.Getenv("ANTHROPIC_API_KEY"))
	reply, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	switch {
	case err != nil:
		return fmt.Errorf("cut: %w", err)
	case reply.StatusCode != http.StatusOK:
		return fmt.Errorf("%d %s", reply.StatusCode, text)
	}
	return nil
}

// meterWorld returns a world whose programs are set up for mock, and the shell words that play asksModel.
func meterWorld(t *testing.T, mock *model.Mock, options ...harness.Option) (w *harness.World, ask string) {
	t.Parallel()
	server := httptest.NewServer(mock)
	t.Cleanup(server.Close)
	w = harness.New(t, options...)
	w.Setenv("ANTHROPIC_BASE_URL", server.URL+"/gateway")
	w.Setenv("ANTHROPIC_API_KEY", "SECRET-KEY")
	return w, "'" + strings.Join(w.Play(asksModel), "' '") + "'"
}

// stalledModel keeps each stream open until its client goes.
func stalledModel() (mock *model.Mock, begun, cut <-chan struct{}) {
	began, ended := make(chan struct{}, 16), make(chan struct{}, 16)
	return &model.Mock{Usage: dimeReply, Midway: func(r *http.Request) {
		began <- struct{}{}
		<-r.Context().Done()
		ended <- struct{}{}
	}}, began, ended
}

func awaitSign(t *testing.T, what string, sign <-chan struct{}) {
	t.Helper()
	harness.Until(t, what, func() bool { return len(sign) > 0 })
	<-sign
}

// spendOf returns a run's spend with its descendants', and its own bill.
func spendOf(t *testing.T, w *harness.World, id string) (admission.Money, admission.Bill) {
	t.Helper()
	var runs []struct {
		ID             string          `json:"agent_id"`
		Spend          admission.Money `json:"spend_usd"`
		admission.Bill `json:",embed"`
	}
	w.OK("ps", "--all", "--json").JSON(&runs)
	for _, run := range runs {
		if run.ID == id {
			return run.Spend, run.Bill
		}
	}
	t.Fatalf("ps does not list %s", id)
	return 0, admission.Bill{}
}

func wantSpend(t *testing.T, w *harness.World, id string, want admission.Money) {
	t.Helper()
	if got, bill := spendOf(t, w, id); got != want {
		t.Fatalf("run %s has spent $%v, want $%v: %+v", id, got, want, bill)
	}
}

func TestMeterStopsParallelLoopsAtTheCap(t *testing.T) {
	mock := &model.Mock{Usage: dimeReply}
	w, ask := meterWorld(t, mock, harness.Unprivileged)
	r := w.OK("run", "--agent", "a", "--spend-cap", "1.05", "--record", "--", "sh", "-c", ask+" 10 16")
	r.StdoutHas("402 ", "billing_error", "of its cap of $1.05")
	wantSpend(t, w, "a", 10*dime)
	requests := mock.Requests()
	r.Check(len(requests) == 10, "the model saw %d requests", len(requests))
	r.Check(requests[0].Path == "/gateway/v1/messages" && requests[0].Header.Get("X-Api-Key") == "SECRET-KEY", "it saw %+v", requests[0])
	w.Sh(`! grep -rlE 'SECRET-(KEY|PROMPT)' "$1" "$2"* "$3"`, w.Home, w.DB, w.Events).Exits(0)
}

func TestMeterIsOnOnlyWhereAsked(t *testing.T) {
	w, ask := meterWorld(t, &model.Mock{Usage: dimeReply})
	w.OK("ensure", "--agent", "adopted")
	w.OK("policy", "adopted", "--spend-cap", "5").StderrIs("")
	w.Write("prices.json", "\ufeff{\"models\": {\"claude-opus-5-6\": {\"input\": 8, \"output\": 40}}}\r\n")
	w.Write("job.toml", "meter = \"on\"\nmodel-prices = \"prices.json\"\n")
	for id, c := range map[string]struct {
		flags string
		want  admission.Money
	}{
		"plain": {"", 0}, "off": {"--spend-cap 5 --meter off", 0}, "on": {"--meter on", dime}, "adopted": {"", dime},
		"file": {"-f job.toml", 2 * dime},
	} {
		w.Sh("deadbolt run --agent " + id + " " + c.flags + " -- " + ask + " 1 1").Exits(0).StdoutIs("answered\n")
		if spend, bill := spendOf(t, w, id); spend != c.want || bill.Metered != (c.want > 0) {
			t.Errorf("run %s has spent $%v, want $%v: %+v", id, spend, c.want, bill)
		}
	}
	w.Run("run", "--meter", "yes", "--", "true").Exits(2).StderrHas("want on or off")
	w.Run("run", "--model-prices", "prices.json", "--", "true").Exits(125).StderrHas("add --spend-cap or --meter on")
	w.Run("run", "--meter", "on", "-e", "OPENAI_BASE_URL=u:SECRET@host", "--", "true").Exits(125).StderrHas("base URL for openai")

	late := w.Start("run", "--agent", "late", "--", "sh", "-c", "echo up; exec sleep 60").Await("up")
	w.OK("policy", "late", "--spend-cap", "5").StderrHas("does not count the model tokens of late")
	s := serveGate(t, w, "gate.sock")
	gateWant(t, "over HTTP", s.post("/policy", `{"agent_id":"late","spend_cap":4}`), `200 {"models_not_metered":["late"],"ok":true}`)
	w.Run("policy", "late", "--offline-tools", "read").Exits(2).StderrHas("limits nothing")
	w.OK("kill", "late")
	late.Wait()
	w.OK("show", "late").StdoutHas("was given --spend-cap 5")
}

// dotenv overrides no variable, so the meter's would send a gateway's key to the vendor.
func TestMeterHidesNoAddressOfAProgramsOwn(t *testing.T) {
	mock := &model.Mock{Usage: dimeReply}
	w, ask := meterWorld(t, mock)
	w.Mkdir("app/src")
	run := func(flags, script string) harness.Result { // the mock is the proxy too, so nothing leaves this machine
		return w.Sh(`echo "ANTHROPIC_BASE_URL=$ANTHROPIC_BASE_URL" >app/.env
export https_proxy=$ANTHROPIC_BASE_URL no_proxy= NO_PROXY=; unset ANTHROPIC_BASE_URL
deadbolt run --spend-cap 5 `+flags+` -- sh -c "$1"`, script).Exits(0)
	}
	run("", "cd app/src; "+ask+" 1 1").StdoutHas("402 ", "app/.env sets ANTHROPIC_BASE_URL", "--env-file")
	run("", ask+" 1 1 app/src/main.py").StdoutHas("402 ")
	run("", ask+" 1 1 --env-file=app/.env").StdoutHas("402 ")
	run("", `ANTHROPIC_BASE_URL=$OPENAI_BASE_URL OPENAI_API_BASE=http://127.0.0.1:1 `+ask+" 1 1").StdoutHas("environment sets OPENAI_API_BASE")
	run("", ask+" 1 1").StdoutHas("502 ", "api.anthropic.com failed: the HTTP proxy refused")
	run("--env-file app/.env", "cd app; "+ask+" 1 1").StdoutIs("answered\n")
}

func TestMeterChargesNestedRunsOnce(t *testing.T) {
	mock := &model.Mock{Usage: dimeReply}
	w, ask := meterWorld(t, mock)
	w.Script("job", `export ASK="`+ask+`"
sh -c "$ASK 1 1"
deadbolt run --agent child -- deadbolt run --agent grandchild -- sh -c "$ASK 2 1"
deadbolt run --agent capped --spend-cap 0.35 -- sh -c "$ASK 9 1"
deadbolt run --agent elsewhere -e ANTHROPIC_BASE_URL="$UPSTREAM/other" -- sh -c "$ASK 1 1"
deadbolt run --meter off -- true || echo refused`)
	w.Sh(`UPSTREAM=$ANTHROPIC_BASE_URL deadbolt run --agent top --spend-cap 5 -- ./job`).Exits(0).
		StdoutHas("run capped has spent $0.3 of", "refused").StderrHas("give --meter off there")
	for id, want := range map[string]admission.Money{"top": 7, "child": 2, "grandchild": 2, "capped": 3, "elsewhere": 1} {
		wantSpend(t, w, id, want*dime)
	}
	if requests := mock.Requests(); len(requests) != 7 || requests[6].Path != "/gateway/other/v1/messages" {
		t.Errorf("the model saw %+v", requests)
	}

	// A run that is not metered itself serves a nested one that is.
	w.Sh("deadbolt run --agent outer -- deadbolt run --agent inner --spend-cap 0.25 -- " + ask + " 9 1").Exits(0).StdoutHas("402 ")
	wantSpend(t, w, "inner", 2*dime)
}

func TestMeterKeepsOneBudgetAcrossRestarts(t *testing.T) {
	w, ask := meterWorld(t, &model.Mock{Usage: dimeReply})
	w.Run("run", "--agent", "a", "--spend-cap", "0.35", "--restart", "on-failure:2", "--", "sh", "-c", ask+" 2 1; false").Exits(1)
	wantSpend(t, w, "a", 3*dime)
}

func TestMeterRefusesStrangers(t *testing.T) {
	mock := &model.Mock{Usage: dimeReply}
	w, _ := meterWorld(t, mock)
	run := w.Start("run", "--agent", "a", "--meter", "on", "--", "sh", "-c", `echo "$ANTHROPIC_BASE_URL" >url; exec sleep 60`)
	err := askModel(w.Await("url"))
	if err == nil || !strings.Contains(err.Error(), "403") || len(mock.Requests()) > 0 {
		t.Errorf("a process outside the run got %v", err)
	}
	w.OK("kill", "a")
	run.Wait()
}

func TestMeterCutsStreamsAtAKill(t *testing.T) {
	mock, begun, cut := stalledModel()
	w, ask := meterWorld(t, mock)
	// The job ignores SIGTERM and has a long grace, so only the meter can end its stream.
	for id, launch := range map[string]string{"a": "", "b": "deadbolt run --agent outer --"} {
		run := w.Launch(w.Shell(launch + " deadbolt run --grace 5m --meter on --agent " + id + " -- " + ask + " 1 1"))
		awaitSign(t, "the stream", begun)
		w.OK("kill", id)
		awaitSign(t, "its end", cut)
		run.Wait().Exits(137).StdoutHas("cut: ")
		harness.Until(t, "the settlement", func() bool {
			_, bill := spendOf(t, w, id)
			return len(bill.Models) == 1 && bill.Models[0].Estimated && bill.Models[0].Tokens.Input == 5000
		})
	}
}

func TestMeterChargesWhatALostSupervisorReserved(t *testing.T) {
	mock, begun, cut := stalledModel()
	w, ask := meterWorld(t, mock)
	run := w.Start("run", "--agent", "a", "--meter", "on", "--grace", "0", "--", "sh", "-c", "echo $PPID >supervisor; "+ask+" 1 1")
	awaitSign(t, "the stream", begun)
	pid, _ := strconv.Atoi(w.Await("supervisor"))
	supervisor, err := procgroup.Identify(pid)
	if err != nil || supervisor.Signal(syscall.SIGKILL) != nil {
		t.Fatalf("kill the supervisor: %v", err)
	}
	awaitSign(t, "the stream's end", cut)
	run.Wait()
	if spend, bill := spendOf(t, w, "a"); spend < dime || len(bill.Models) != 1 || !bill.Models[0].Estimated {
		t.Errorf("the run has spent $%v: %+v", spend, bill)
	}
}

func TestMeterHangsUpOnceItsSupervisorIsLost(t *testing.T) {
	mock := &model.Mock{Usage: dimeReply}
	w, ask := meterWorld(t, mock)
	script := `trap "$1 1 1; exit" TERM; echo $PPID >supervisor; while :; do sleep 0.05; done`
	run := w.Start("run", "--meter", "on", "--grace", "5m", "--", "sh", "-c", script, "sh", ask)
	pid, _ := strconv.Atoi(w.Await("supervisor"))
	supervisor, err := procgroup.Identify(pid)
	if err != nil || supervisor.Signal(syscall.SIGKILL) != nil {
		t.Fatalf("kill the supervisor: %v", err)
	}
	run.Wait().Exits(137).StdoutHas("/v1/messages").Check(len(mock.Requests()) == 0, "the model was asked")
}

func TestMeterCountsAWaitForTheModelAsProgress(t *testing.T) {
	mock, begun, _ := stalledModel()
	w, ask := meterWorld(t, mock)
	const idle = " --meter on --idle-timeout 400ms --grace 0 -- "
	run := w.Launch(w.Shell("deadbolt run --agent outer" + idle + "deadbolt run --agent inner" + idle + ask + " 1 1"))
	awaitSign(t, "the stream", begun)
	// A run that only waits, and for longer, is the clock.
	w.Sh("deadbolt run --meter on --idle-timeout 1s -- sleep 60").Exits(137).StderrHas("no progress")
	if !run.Running() {
		t.Fatalf("it was stopped: %v", run.Wait())
	}
	w.OK("kill", "outer")
	run.Wait()
}
