//go:build campaign && linux

package campaign

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
)

// A storeFault is two shell scripts: one begins it and one ends it.
type storeFault struct {
	name, begin, end string
	// usable is set if calls may still be allowed, given their evidence.
	usable bool
	// forgets is set if the live runs are unknown to the store meanwhile, which ends them.
	forgets bool
}

// restore brings back the copy that was taken as the fault began.
const restore = `rm -rf broken; mv state broken; mv backup state`

var storeFaults = []storeFault{
	{name: "locked"},
	{name: "full", begin: `cat /dev/zero >state/ballast; true`, end: `rm state/ballast`, usable: true},
	{name: "read-only", begin: `chmod 400 state/deadbolt.db`, end: `chmod 600 state/deadbolt.db`},
	{name: "database truncated", begin: `: >state/deadbolt.db`, end: restore},
	{name: "log truncated", begin: `: >state/deadbolt.db-wal`, end: restore, forgets: true},
	{name: "log deleted", begin: `rm state/deadbolt.db-wal`, end: restore, forgets: true},
	{name: "mirror truncated", begin: `truncate -s 100 state/events.jsonl`, usable: true},
	{name: "database deleted", begin: `rm state/deadbolt.db`, end: restore},
	{name: "folder deleted", begin: `mv state gone; rm -r gone`, end: restore, forgets: true},
	{name: "replaced by garbage", begin: `umask 077; seq 9999 >garbage; mv garbage state/deadbolt.db`, end: restore},
	{name: "replaced by another store", end: restore, forgets: true,
		begin: `DEADBOLT_DB=other/deadbolt.db DEADBOLT_EVENTS=other/events.jsonl deadbolt ensure --agent other
			mv state gone; mv other state`},
}

// TestStoreFaults breaks the store while a server, a run and a proxy admit
// calls, kills another run meanwhile, and then mends the store.
func TestStoreFaults(t *testing.T) {
	begin(t)
	counts := newTally(t)
	playAll(t, len(storeFaults)*sized(1, 10), 4, func(n int) {
		fault := storeFaults[n%len(storeFaults)]
		play(t, fmt.Sprint("round ", n, ", ", fault.name), func(r *round) {
			o := outage{storeFault: fault, r: r, w: harness.New(r), counts: counts}
			o.w.Life = 5 * time.Minute
			o.play(random(t, n))
			counts.add("faults")
		})
	})
}

// The phases of an outage.
const (
	sound = iota
	breaking
	broken
	mending
	mended
)

type outage struct {
	storeFault
	r      *round
	w      *harness.World
	counts *tally
	phase  atomic.Int32

	mu    sync.Mutex
	calls []call
}

type call struct {
	route, dest  string
	began, ended int32 // phases
	allowed      bool
}

func (o *outage) play(choices *rand.Rand) {
	r, w := o.r, o.w
	if o.name == "full" {
		mountSmallDisk(r, w.Mkdir("state"))
	}
	w.OK("ensure", "--agent", "served", longLease)
	serve(r, w, w.Command("serve", "--bind", w.Path("gate.sock")), "gate.sock")
	_, inside := startRun(r, w, "witness", "sleep 300")
	routes := map[string]caller{
		"server": callerOf(operator(r, w, "gate.sock", "served")), "run": callerOf(inside), "proxy": startProxy(r, w).call,
	}
	line, tree := newLifeline(r, w), hostile.Random(choices)
	victim := w.Start(append([]string{"run", "--agent", "victim", "--grace", "40ms", "--containment",
		pick(choices, "cgroup", "subreaper"), "--"},
		tree.Command(line, w.Play(player))...)...)
	formed(r, line, tree)

	var load sync.WaitGroup
	defer load.Wait()
	ctx, stopLoad := context.WithCancel(context.Background())
	defer stopLoad()
	for route, ask := range routes {
		load.Go(func() { o.keepCalling(ctx, route, ask) })
		o.await(route, sound, true)
	}
	time.Sleep(time.Duration(choices.Int64N(int64(300 * time.Millisecond))))

	o.during(func() {
		for route := range routes {
			o.await(route, broken, o.name == "mirror truncated")
		}
		killed := w.Run("kill", "--agent", "victim")
		killed.Check(!line.Held(), "a process outlived kill")
		if o.forgets && strings.HasPrefix(killed.Stderr, "deadbolt:not_found\ndeadbolt: there is no run") {
			// That is so only if its supervisor saw the other store first.
			victim.Wait().Exits(137).StderrHas("no_lease")
			o.counts.add("runs that had stopped themselves")
		} else if killed.Status != 0 || !o.usable {
			killed.Exits(1).StderrHas("not recorded")
			o.counts.add("kills that said they were not recorded")
		}
	})

	for route := range routes {
		if route == "server" || !o.forgets {
			o.await(route, mended, true)
		}
	}
	victim.Wait()
	w.OK("kill", "--agent", "victim")
	w.OK("run", "--", "deadbolt", "admit", "read")
	stopLoad()
	load.Wait()
	o.audit()
}

// mountSmallDisk gives the round's thread, and what it starts, mounts of their
// own. The thread is never unlocked, so they end with the round.
func mountSmallDisk(r *round, dir string) {
	runtime.LockOSThread()
	r.must(unix.Unshare(unix.CLONE_NEWNS))
	r.must(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	r.must(unix.Mount("tmpfs", dir, "tmpfs", 0, "size=128m,mode=0700"))
}

// during calls f while the fault lasts.
func (o *outage) during(f func()) {
	r, w := o.r, o.w
	o.phase.Store(breaking)
	whileBroken := func() {
		o.phase.Store(broken)
		f()
		o.phase.Store(mending)
	}
	gate := openGate(r, w, nil)
	if o.name == "locked" {
		r.must(gate.Supervision().Hold(context.Background(), whileBroken))
	} else {
		if o.end == restore { // with no writer at work, and the log after the database, a copy is sound
			r.must(gate.Supervision().Hold(context.Background(), func() {
				w.Sh(`mkdir -m 700 backup; cp -p state/events.jsonl state/deadbolt.db state/deadbolt.db-wal backup`).Exits(0)
			}))
		}
		r.must(gate.Close())
		w.Sh(o.begin).Exits(0)
		whileBroken()
		w.Sh(o.end).Exits(0)
	}
	o.phase.Store(mended)
}

func (o *outage) keepCalling(ctx context.Context, route string, ask caller) {
	for n := 0; ctx.Err() == nil; n++ {
		c := call{route: route, dest: fmt.Sprint(route, "-", n), began: o.phase.Load()}
		c.allowed = ask(c.dest)
		c.ended = o.phase.Load()
		o.mu.Lock()
		o.calls = append(o.calls, c)
		o.mu.Unlock()
		time.Sleep(10 * time.Millisecond)
	}
}

// await waits for the answer to a call that was made in the given phase.
func (o *outage) await(route string, phase int32, allowed bool) {
	harness.Until(o.r, fmt.Sprintf("the %s to answer allowed=%v in phase %d", route, allowed, phase), func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		for _, c := range o.calls {
			if c.route == route && c.began == phase && c.allowed == allowed {
				return true
			} else if c.began == broken && c.ended == broken && c.allowed && !o.usable {
				o.r.Fatalf("%s was allowed by a broken store", c.dest)
			}
		}
		return false
	})
}

func (o *outage) audit() {
	recorded := recordedAllows(o.r, o.w)
	for _, c := range o.calls {
		switch {
		case !c.allowed:
			o.counts.add("denials")
		case c.began == broken && c.ended == broken && !o.usable:
			o.r.Fatalf("%s was allowed by a broken store", c.dest)
		case o.end == restore && c.began <= breaking && c.ended >= breaking:
			// It may have come after the copy and before the fault.
		case recorded[c.dest] != 1:
			o.r.Fatalf("an allow has no evidence: %+v", c)
		default:
			o.counts.add("allows found in the evidence")
		}
	}
}
