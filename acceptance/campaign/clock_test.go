//go:build campaign && linux

package campaign

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/renewal"
)

// TestClocks lets a simulated host work, sleep, reboot and have its clock set,
// and compares the gate and the keeper of each lease with a model.
func TestClocks(t *testing.T) {
	begin(t)
	counts := newTally(t)
	playAll(t, sized(10, 1000), 1, func(n int) {
		play(t, fmt.Sprint("world ", n), func(outer *round) {
			w := harness.New(outer, harness.Bare)
			synctest.Test(t, func(t *testing.T) {
				play(t, fmt.Sprint("history ", n), func(r *round) { playHistory(r, w, random(t, n), counts) })
			})
		})
	})
}

// TestClocksOfHelpers runs the supervisor's own test, which alone can reach the
// clocks of the guard and the supervisor.
func TestClocksOfHelpers(t *testing.T) {
	begin(t)
	repeats := sized(1, 10)
	cmd := exec.Command("go", "test", "-v", "-run", "^TestClockChanges$", fmt.Sprint("-count=", repeats), "./supervisor")
	cmd.Dir = harness.Source(t)
	out, err := cmd.CombinedOutput()
	if passed := count(out, `--- PASS: TestClockChanges/`); err == nil && passed > 0 {
		newTally(t).sum("runs", passed)
	} else {
		t.Errorf("%v\n%s", err, out)
	}
}

// A host's clocks all follow the bubble's time, which is its time awake.
type host struct {
	start time.Time

	mu             sync.Mutex
	slept, stepped time.Duration
	boots          int
}

func (h *host) now() admission.Instant {
	h.mu.Lock()
	defer h.mu.Unlock()
	awake := time.Since(h.start) + time.Hour
	return admission.Instant{
		Wall: time.Unix(1_900_000_000, 0).Add(awake + h.slept + h.stepped), Boot: fmt.Sprint("boot-", h.boots),
		Uptime: awake + h.slept, Awake: awake,
	}
}

// change does one thing to the host, and names it.
func (h *host) change(choices *rand.Rand) string {
	by := time.Duration(1+choices.IntN(pick(choices, 10, 10, 100, 1000))) * time.Second
	kind := choices.IntN(41)
	if kind < 20 {
		time.Sleep(min(by, 100*time.Second))
		return "waits"
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case kind < 27:
		h.slept += by
		return "sleeps"
	case kind < 35:
		h.stepped -= by
		return "steps back"
	case kind < 40:
		h.stepped += by
		return "steps forward"
	}
	h.boots++
	return "reboots"
}

const modelTTL = time.Minute

// A modelRun is what should be true of a run and its one child.
type modelRun struct {
	id       string
	owned    bool // its lease counts the time awake, and a keeper renews it
	made     admission.Instant
	deadline time.Duration // from made; 0 for none

	mu        sync.Mutex
	renewed   admission.Instant
	over, ill bool
	lost      error // what its keeper returned
}

// judge reports whether the run is live, and remembers if it is not.
func (m *modelRun) judge(now admission.Instant) bool {
	since := func(then admission.Instant) time.Duration {
		if now.Boot != then.Boot {
			return now.Wall.Sub(then.Wall)
		}
		return max(now.Wall.Sub(then.Wall), now.Uptime-then.Uptime)
	}
	expired := since(m.renewed) >= modelTTL
	if m.owned {
		expired = now.Boot != m.made.Boot || now.Awake-m.renewed.Awake >= modelTTL
	}
	m.over = m.over || expired || m.deadline > 0 && since(m.made) >= m.deadline
	return !m.over
}

func (m *modelRun) keep(ctx context.Context, gate *admission.Gate, h *host) {
	lost := renewal.Keeper{
		TTL: modelTTL,
		Check: func(context.Context) error {
			m.mu.Lock()
			defer m.mu.Unlock()
			if m.ill {
				return errors.New("ill")
			}
			return nil
		},
		Renew: func(ctx context.Context) error {
			m.mu.Lock()
			defer m.mu.Unlock()
			if m.judge(h.now()) {
				m.renewed = h.now()
			}
			if err := gate.Supervision().Keep(ctx, m.id); err != nil {
				return fmt.Errorf("%w: %w", renewal.ErrRefused, err)
			}
			return nil
		},
	}.Run(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lost = lost
}

func playHistory(r *round, w *harness.World, choices *rand.Rand, counts *tally) {
	h := &host{start: time.Now()}
	gate := openGate(r, w, h.now)
	var keepers sync.WaitGroup
	defer keepers.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	var runs []*modelRun
	for step := range 60 {
		if step%6 == 0 {
			m := newModelRun(r, gate, fmt.Sprint("run-", step), h.now(), choices)
			runs = append(runs, m)
			if m.owned {
				keepers.Go(func() { m.keep(ctx, gate, h) })
			}
		}
		synctest.Wait()
		change := h.change(choices)
		synctest.Wait()
		counts.add(change)
		for _, m := range runs {
			if choices.IntN(3) == 0 {
				counts.add(m.compare(r, gate, h.now(), choices, fmt.Sprintf("step %d (%s)", step, change)))
			}
		}
	}
}

func newModelRun(r *round, gate *admission.Gate, id string, now admission.Instant, choices *rand.Rand) *modelRun {
	m := &modelRun{id: id, owned: choices.IntN(3) > 0, made: now, renewed: now}
	var deadline time.Time
	var err error
	if choices.IntN(3) > 0 {
		m.deadline = time.Duration(1+choices.IntN(pick(choices, 60, 600))) * time.Second
		deadline = now.Wall.Add(m.deadline)
	}
	if m.owned {
		_, err = gate.Supervision().Claim(context.Background(),
			admission.Claim{ID: id, Deadline: deadline, TTL: modelTTL, Owner: []byte("{}")})
	} else {
		_, err = gate.Issue(context.Background(), id, admission.Lease{Deadline: deadline, TTL: modelTTL})
	}
	r.must(err)
	_, err = gate.RegisterChild(context.Background(), id, id+"/child", "")
	r.must(err)
	return m
}

func (m *modelRun) compare(r *round, gate *admission.Gate, now admission.Instant, choices *rand.Rand, when string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	live := m.judge(now)
	for _, id := range pick(choices, []string{m.id, m.id + "/child"}, []string{m.id + "/child", m.id}) {
		decision, err := gate.Admit(context.Background(), admission.Request{Run: id, Tool: "read"})
		r.must(err)
		if decision.Allowed != live {
			r.Fatalf("%s: %s got %+v, but the model has live=%v\nmade %+v with a deadline in %v\nrenewed %+v\nnow %+v",
				when, id, decision, live, m.made, m.deadline, m.renewed, now)
		}
	}
	if outlived := now.Awake-m.renewed.Awake >= modelTTL; m.owned && (live && m.lost != nil || outlived && m.lost == nil) {
		r.Fatalf("%s: the keeper of %s has returned %v, but the model has live=%v", when, m.id, m.lost, live)
	}
	m.ill = choices.IntN(4) == 0
	if live {
		return "checks of live runs"
	}
	_ = gate.Resume(context.Background(), m.id) // neither may bring it back
	_ = gate.Supervision().Keep(context.Background(), m.id)
	return "checks of ended runs"
}
