package agents

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// The quickest agent takes about 150 ms from its start to its first request to the
// model, and 30 ms from taking up its prompt. The second pace is kept only while an
// agent that has not been heard is using the processor.
const (
	slowPace = 50 * time.Millisecond
	fastPace = 5 * time.Millisecond
)

// terminalPatience is how long an interactive session may take to start its hook, which
// it does beside taking up a prompt and not before.
const terminalPatience = 2 * time.Second

// A Watch finds the agents of a run that have no live hook. It judges each on sight by
// its flags, environment and settings. For the causes that those do not show, it then
// follows the agent until either its hook is heard or it takes up a prompt without.
// Time alone proves nothing, so an idle prompt and a slow start pass.
type Watch struct {
	// Env is the job's environment, which is assumed of a process whose own cannot be read.
	Env []string
	// Tree returns the job's tree, or nil while there is none.
	Tree func() *procgroup.Tree
	// Inside reports whether a process is this watch's to judge.
	Inside func(procgroup.Identity) bool
	// Busy, if set, is called at each look that may have found the tree at work.
	Busy func()
	// Meter, if set, is one that every agent must use. With NoHook, nothing else is asked of them.
	Meter  *Meter
	NoHook bool

	mu     sync.Mutex
	agents map[procgroup.Identity]*agent
}

type agent struct {
	host     hook.Host
	launch   launch
	heard    bool
	ran      time.Duration // its processor time at the last look
	prompted time.Time     // when it was first seen at work
}

// Heard notes that a hook has called from below the given processes, nearest first. It
// vouches for the nearest agent alone, since one agent may start another. It returns
// an [*UnmeteredError] if that agent, which waits for its hook, goes round the meter.
func (w *Watch) Heard(lineage iter.Seq[procgroup.Identity], hookEnv []string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id := range lineage {
		p := id.Program()
		if host := recognize(p); host != "" {
			w.note(id, &agent{heard: true})
			return cmp.Or(w.checkMeter(host, p), w.Meter.checkHook(host, hookEnv))
		}
	}
	return nil
}

func (w *Watch) checkMeter(host hook.Host, p procgroup.Program) error {
	if w.Meter == nil {
		return nil
	}
	if p.Env == nil {
		p.Env = w.Env
	}
	return w.Meter.check(host, p)
}

// HasHeard reports whether the nearest agent among the given processes has been heard.
func (w *Watch) HasHeard(lineage iter.Seq[procgroup.Identity]) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id := range lineage {
		if recognize(id.Program()) != "" {
			return w.agents[id] != nil && w.agents[id].heard
		}
	}
	return false
}

func (w *Watch) note(id procgroup.Identity, a *agent) {
	if w.agents == nil {
		w.agents = map[procgroup.Identity]*agent{}
	}
	for known := range w.agents {
		if !known.Alive() {
			delete(w.agents, known)
		}
	}
	w.agents[id] = a
}

// Run returns an [*OffError] for the first agent that has no live hook, an [*UnmeteredError]
// for one that goes round the meter, or nil when ctx ends.
func (w *Watch) Run(ctx context.Context) error {
	var arrivals procgroup.Arrivals
	pacer, err := procgroup.NewPacer(ctx)
	if err != nil {
		return fmt.Errorf("watch for agents that have no hook: %w", err)
	}
	for pace := slowPace; pacer.Wait(pace); {
		busy := false
		arrived := arrivals.Next(w.Tree(), func(args []string) bool {
			busy = true
			return Named(args[scriptAt(args)]) != "" || isGeminiShell(args)
		})
		if busy && w.Busy != nil {
			w.Busy()
		}
		pace, err = w.look(arrived)
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *Watch) look(arrived []procgroup.Identity) (pace time.Duration, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range arrived {
		if w.agents[id] != nil || !w.Inside(id) {
			continue
		}
		if err := w.judge(id); err != nil {
			return 0, err
		}
	}
	pace = slowPace
	for id, a := range w.agents {
		working := kinds[a.host].working
		if a.heard || working == nil {
			continue
		}
		ran, err := procgroup.Process{Identity: id}.RunTime()
		if err == nil && ran == a.ran && a.prompted.IsZero() {
			continue
		}
		if !id.Alive() {
			delete(w.agents, id)
			continue
		}
		if a.prompted.IsZero() && working(a.launch, id) {
			a.prompted = time.Now()
		}
		overdue := !a.prompted.IsZero() && (a.launch.isBatch(a.host) || time.Since(a.prompted) > terminalPatience)
		if overdue && !w.isGreeting() {
			return 0, unheard(a.host)
		}
		if ran-a.ran > fastPace/10 {
			pace = fastPace
		}
		a.ran = ran
	}
	return pace, nil
}

// isGreeting reports whether a hook is on its way to being heard, or that is unknown.
func (w *Watch) isGreeting() bool {
	tree := w.Tree()
	if tree == nil { // the run is paused
		return true
	}
	members, _ := tree.Processes()
	return slices.ContainsFunc(members, func(p procgroup.Process) bool {
		return strings.Contains(strings.Join(p.Program().Args, " "), " hook "+AliveWord+" ")
	})
}

// judge looks at a new process, and begins to follow it if it is an agent's session.
func (w *Watch) judge(id procgroup.Identity) error {
	p := id.Program()
	if a := w.agents[parentOf(id)]; a != nil && !a.heard && a.host == hook.Gemini && isGeminiShell(p.Args) {
		return unheard(a.host)
	}
	host := recognize(p)
	if host == "" || p.Lone { // an agent is found again when it starts a thread
		return nil
	}
	if p.Env == nil {
		p.Env = w.Env
	}
	l := launchOf(p)
	if !l.isSession(host) {
		return nil
	}
	if w.NoHook {
		w.note(id, &agent{heard: true})
		return w.checkMeter(host, p)
	}
	if cause := kinds[host].lacks(l); cause != "" {
		return &OffError{host, cause}
	}
	w.note(id, &agent{host: host, launch: l})
	return cmp.Or(Check(host, p), w.checkMeter(host, p))
}

func parentOf(id procgroup.Identity) procgroup.Identity {
	for parent := range id.Ancestors() {
		return parent
	}
	return procgroup.Identity{}
}

func unheard(host hook.Host) error {
	return &OffError{host, "it began work before its hook was heard, so settings that deadbolt does not read, such as an organisation's,"}
}
