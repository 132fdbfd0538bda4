package admission_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/go-json-experiment/json"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // the tests read as the rules do
)

// With workerEnv set to a store's paths, the test binary is a worker: another
// process on that store, which carries out orders from its standard input.
const workerEnv = "ADMISSION_TEST_WORKER"

func TestMain(m *testing.M) {
	if paths := os.Getenv(workerEnv); paths != "" {
		time.AfterFunc(5*time.Minute, func() { os.Exit(1) })
		work(paths)
		return
	}
	os.Exit(m.Run())
}

type order struct {
	Op      string
	Run     string
	Tool    string  `json:",omitzero"`
	Cost    Money   `json:",omitzero"`
	Action  *Action `json:",omitzero"`
	Request string  `json:",omitzero"`
	Times   int     `json:",omitzero"` // race this many, and count the allows
}

func work(paths string) {
	o := Options{LockWait: time.Minute}
	if err := json.Unmarshal([]byte(paths), &o.Paths); err != nil {
		panic(err)
	}
	g := must(Open(context.Background(), o))
	defer g.Close()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var o order
		if err := json.Unmarshal(lines.Bytes(), &o); err != nil {
			panic(err)
		}
		fmt.Println(o.carryOut(g))
	}
}

func (o order) carryOut(g *Gate) string {
	ctx := context.Background()
	req := Request{Run: o.Run, Tool: o.Tool, Cost: o.Cost, Action: o.Action}
	switch o.Op {
	case "admit":
		return string(must(g.Admit(ctx, req)).Code)
	case "try":
		d, _ := g.Admit(ctx, req)
		return string(d.Code)
	case "race":
		var allowed atomic.Int64
		var racers sync.WaitGroup
		for range o.Times {
			racers.Go(func() {
				if o.Request != "" {
					_, _ = g.ApproveRequest(ctx, o.Request) // gone, once a racer has used it
				}
				if must(g.Admit(ctx, req)).Allowed {
					allowed.Add(1)
				}
			})
		}
		racers.Wait()
		return fmt.Sprint(allowed.Load())
	case "flood":
		for {
			if must(g.Admit(ctx, req)).Allowed && o.Times > 0 {
				fmt.Println()
			}
		}
	case "claim":
		return string(codeOf(errOf(g.Supervision().Claim(ctx, Claim{ID: o.Run}))))
	case "approve":
		return string(codeOf(g.Operator().Approve(ctx, o.Run, o.Tool)))
	case "grant":
		return string(codeOf(g.ApproveAction(ctx, o.Action, o.Action.Fingerprint())))
	}
	return string(codeOf(errOf(g.Kill(ctx, o.Run))))
}

type worker struct {
	process *exec.Cmd
	orders  io.WriteCloser
	replies *bufio.Scanner
}

func startWorkers(t testing.TB, paths Paths, n int) (workers []*worker) {
	for range n {
		process := exec.Command(must(os.Executable()))
		process.Env, process.Stderr = append(os.Environ(), workerEnv+"="+string(must(json.Marshal(paths)))), os.Stderr
		w := &worker{process, must(process.StdinPipe()), bufio.NewScanner(must(process.StdoutPipe()))}
		if err := process.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			_ = process.Process.Kill()
			_ = process.Wait()
		})
		workers = append(workers, w)
	}
	return workers
}

func (w *worker) send(o order) { fmt.Fprintf(w.orders, "%s\n", must(json.Marshal(o))) }

func (w *worker) reply() string {
	if !w.replies.Scan() {
		return "the worker died"
	}
	return w.replies.Text()
}

// race has every worker make its calls at once, and counts the allows.
func race(t *testing.T, workers []*worker, orderFor func(worker int) order) (allowed int) {
	for i, w := range workers {
		w.send(orderFor(i))
	}
	for _, w := range workers {
		var n int
		if _, err := fmt.Sscan(w.reply(), &n); err != nil {
			t.Fatal(err)
		}
		allowed += n
	}
	return allowed
}

func TestRacesBetweenProcesses(t *testing.T) {
	t.Parallel()
	ctx, paths := t.Context(), newStore(t)
	workers := startWorkers(t, paths, 5) // these also race to make the store
	f := open(t, Options{Paths: paths, TTL: time.Hour, LockWait: time.Minute})
	expect := func(what string, want int, orderFor func(int) order) {
		t.Helper()
		if got := race(t, workers, orderFor); got != want {
			t.Errorf("%s allowed %d calls, want %d", what, got, want)
		}
	}

	f.root("cap", Policy{SpendCap: dollars(100)})
	expect("a cap of $100", 3, func(int) order { return order{Op: "race", Run: "cap", Tool: "buy", Cost: 30 * Dollar, Times: 10} })

	f.root("calls", Policy{MaxCalls: new(int64(20))})
	for i := range workers {
		f.child("calls", fmt.Sprint("nested", i))
	}
	expect("a limit of 20", 20, func(i int) order { return order{Op: "race", Run: fmt.Sprint("nested", i), Tool: "x", Times: 56} })

	f.root("once", Policy{Irreversible: list("*")})
	f.ok(f.Operator().Approve(ctx, "once", "rm"))
	expect("an approval", 1, func(int) order { return order{Op: "race", Run: "once", Tool: "rm", Times: 10} })

	id := f.admits("once", "send", CodeNeedsHuman).RequestID
	expect("racing approvals of a request", 1, func(int) order { return order{Op: "race", Run: "once", Tool: "send", Request: id, Times: 10} })

	a := must(NewAction("once", "pay", nil, []byte("{}"), time.Now().Add(time.Hour)))
	f.ok(f.ApproveAction(ctx, a, a.Fingerprint()))
	expect("a grant", 1, func(int) order { return order{Op: "race", Action: a, Times: 10} })

	if f = f.restart(); f.run("cap").Spend != 90*Dollar {
		t.Errorf("after a restart: %+v", f.run("cap"))
	}
	f.verify("")
}

func TestManyFirstOpens(t *testing.T) {
	t.Parallel()
	paths := newStore(t)
	workers := startWorkers(t, paths, 12)
	for i, w := range workers {
		w.send(order{Op: "claim", Run: fmt.Sprint("run", i)})
		w.orders.Close()
	}
	for _, w := range workers {
		if reply := w.reply(); reply != "" {
			t.Error(reply)
		}
		w.reply() // it has closed the store
	}
	if v := open(t, Options{Paths: paths}).verify(""); v.Records != 12 || v.SetAside != nil {
		t.Errorf("%+v", v)
	}
}

func TestKilledWritersLoseNothing(t *testing.T) {
	t.Parallel()
	f := open(t, Options{Paths: newStore(t), LockWait: time.Minute})
	f.root("a", Policy{})
	workers := startWorkers(t, f.Paths(), 4)
	var acknowledged atomic.Int64
	var readers sync.WaitGroup
	for i, w := range workers {
		w.send(order{Op: "flood", Run: "a", Tool: "x", Times: 1})
		readers.Go(func() {
			for n := 0; w.replies.Scan(); n++ {
				if acknowledged.Add(1); n == 100*(i+1) {
					_ = w.process.Process.Kill()
				}
			}
		})
	}
	readers.Wait()
	f.admits("a", "x", allow)
	calls := f.run("a").Calls - 1
	if v := f.restart().verify(""); calls < acknowledged.Load() || calls > acknowledged.Load()+4 || v.Records != 2*calls+3 || !mirrors(v) {
		t.Errorf("%d calls acknowledged, %d counted, %+v", acknowledged.Load(), calls, v)
	}
}

// runState is one run of TestLinearizable, as a sequential specification.
type runState struct {
	killed, approved, granted, used bool
	spent                           Money
}

const linearCap = 10 * Dollar

func (s runState) step(o order) (runState, Code) {
	switch {
	case o.Op == "kill":
		s.killed = true
	case s.killed:
		return s, CodeKilled
	case o.Op == "approve":
		s.approved = true
	case o.Op == "grant" && s.granted:
		return s, CodeBadRequest
	case o.Op == "grant":
		s.granted = true
	case s.spent+o.Cost > linearCap:
		return s, CodeSpendCap
	case o.Tool == "rm" && !s.approved, o.Action != nil && (!s.granted || s.used):
		return s, CodeNeedsHuman
	default:
		s.spent, s.approved, s.used = s.spent+o.Cost, s.approved && o.Tool != "rm", s.used || o.Action != nil
	}
	return s, allow
}

func TestLinearizable(t *testing.T) {
	t.Parallel()
	f := open(t, Options{Paths: newStore(t), LockWait: time.Minute})
	workers := startWorkers(t, f.Paths(), 4)
	spec := porcupine.Model{
		Init: func() any { return runState{} },
		Step: func(state, input, output any) (bool, any) {
			next, want := state.(runState).step(input.(order))
			return want == output.(Code), next
		},
	}
	for round := range uint64(8) {
		id := fmt.Sprint("run", round)
		f.root(id, Policy{SpendCap: new(linearCap), Irreversible: list("rm")})
		a := must(NewAction(id, "pay", nil, []byte("{}"), time.Now().Add(time.Hour)))
		menu := []order{
			{Op: "admit", Tool: "read"}, {Op: "admit", Tool: "buy", Cost: 3 * Dollar}, {Op: "admit", Tool: "rm"}, {Op: "admit", Tool: "rm"},
			{Op: "approve", Tool: "rm"}, {Op: "grant", Action: a}, {Op: "admit", Action: a},
		}
		const each = 25
		history, start := make([]porcupine.Operation, each*len(workers)), time.Now()
		var clients sync.WaitGroup
		for i, w := range workers {
			clients.Go(func() {
				random := rand.New(rand.NewPCG(round, uint64(i)))
				for n := range each {
					o := menu[random.IntN(len(menu))]
					if i == 0 && n == each/2 {
						o = order{Op: "kill"}
					}
					o.Run = id
					call := time.Since(start)
					w.send(o)
					reply := Code(w.reply())
					history[i*each+n] = porcupine.Operation{ClientId: i, Input: o, Call: int64(call), Output: reply, Return: int64(time.Since(start))}
				}
			})
		}
		clients.Wait()
		if !porcupine.CheckOperations(spec, history) {
			t.Fatalf("no order of events explains round %d: %+v", round, history)
		}
	}
}
