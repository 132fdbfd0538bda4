package supervise

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/onecall"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// hooked is what a supervisor knows of its run's coding agents. Any goroutine may use it.
type hooked struct {
	watch agents.Watch
	calls onecall.Pairer
	// missing is why the hook is not installed, or nil. It is set before the command starts.
	missing error
	// settingsChanged is the time of the settings that the watch last took over.
	settingsChanged time.Time
	// told holds the hosts of which the user has been told.
	told sync.Map
	// watchers holds the supervisors of nested runs that watch their own trees.
	watchers sync.Map
	// limited starts watchLate.
	limited sync.Once
}

const syncTimeout = 10 * time.Second

// agentService gives the hook to any coding agent that the job starts, and stops the
// run for one that goes without. A job that starts none need not have a home.
func (s *supervision) agentService() (hooks service, err error) {
	if s.Agents == nil {
		return hooks, nil
	}
	s.hooked.settingsChanged = s.Agents.Changed()
	s.hooked.missing = s.syncAgents()
	if s.hooked.missing == nil {
		hooks.variables, s.Exec.Args = s.Agents.Variables(s.Exec.Env), s.Agents.Shimmed(s.Exec.Args)
	}
	s.hooked.watch.Env, s.hooked.watch.Inside = protocol.SetEnv(s.Exec.Env, hooks.variables...), s.watches
	s.hooked.watch.Meter, s.hooked.watch.NoHook = s.Agents.Meter, !s.NeedHooks
	hooks.serve = s.watchAgents
	if s.NeedHooks && s.Enclosing != "" {
		// If this fails, the enclosing run is stopped along with this one.
		_, _ = protocol.CallParent(s.work, s.Enclosing, protocol.Request{Watching: true})
	}
	return hooks, nil
}

// syncAgents mends the hook's folder and saves back from it, as the job.
func (s *supervision) syncAgents() error {
	if s.Exec.User == nil && s.Confinement() == nil {
		return s.Agents.Sync()
	}
	// As the job it takes three processes, and mostly finds nothing to do.
	var synced bool
	if confine.AsJob(s.Exec.User, func() error { synced = s.Agents.Synced(); return nil }) == nil && synced {
		return nil
	}
	complaints, output, err := os.Pipe()
	if err != nil {
		return err
	}
	defer complaints.Close()
	cmd := s.JobCommand(s.Agents.SyncCommand()...)
	cmd.Dir, cmd.Stderr = "", output // the job may have removed its folder
	err = cleanup.RunToEnd(context.Background(), procgroup.Start, cmd, syncTimeout)
	output.Close()
	if text, _ := io.ReadAll(complaints); err != nil && len(text) > 0 {
		return errors.New(strings.TrimSpace(string(text)))
	}
	return err
}

// mendAgents is syncAgents for a run whose hook was installed.
func (s *supervision) mendAgents() error {
	if s.Agents == nil || s.hooked.missing != nil {
		return nil
	}
	return s.syncAgents()
}

func (s *supervision) watchAgents(context.Context) error {
	if !s.NeedHooks && s.Agents.Meter == nil {
		return nil
	}
	s.hooked.watch.Tree = s.activeTree
	// This serves an agent that no shim starts.
	s.hooked.watch.Busy = func() {
		changed := s.Agents.Changed()
		if !changed.Equal(s.hooked.settingsChanged) {
			s.hooked.settingsChanged = changed
			s.chores.RLock()
			defer s.chores.RUnlock()
			_ = s.mendAgents() // it is tried again at the end, and reported then
		}
	}
	err := s.hooked.watch.Run(s.grace)
	if err == nil {
		return nil
	}
	if off, ok := errors.AsType[*agents.OffError](err); ok && s.hooked.missing != nil {
		off.Cause = fmt.Sprintf("a folder that could not be made (%v; XDG_STATE_HOME says where)", s.hooked.missing)
	}
	s.stopAgent(err)
	return nil
}

// watchLate serves a run that was launched with no hook, and has since been given a
// limit on tools. Only a stop can hold an agent to that.
func (s *supervision) watchLate() {
	watch := agents.Watch{Tree: s.activeTree, Inside: s.watches}
	err := watch.Run(s.grace)
	if off, ok := errors.AsType[*agents.OffError](err); ok {
		detail := off.Host.Title() + " has no hook, since the run's limit on tools came after its launch; " +
			"launch it with the limit, or with --hooks " + string(off.Host)
		s.post(event{kind: stopOrdered, end: protocol.Ending{Reason: outcome.Ungated, Detail: detail, Now: true}})
	} else if err != nil {
		s.stopAgent(err)
	}
}

func (s *supervision) activeTree() *procgroup.Tree {
	if attempt := s.active.Load(); attempt != nil {
		return attempt.Tree
	}
	return nil
}

// stopAgent ends the run at once for what the watch has found. A grace would give the agent the time for a call.
func (s *supervision) stopAgent(found error) {
	end := protocol.Ending{Reason: outcome.Ungated, Detail: found.Error() + protocol.UngatedAdvice, Now: true}
	if errors.As(found, new(*agents.UnmeteredError)) {
		end.Reason, end.Detail = outcome.Unmetered, found.Error()+agents.UnmeteredAdvice
		s.chores.RLock()
		defer s.chores.RUnlock()
		defer s.noteGap(found.Error()) // once the stop is under way
	}
	s.post(event{kind: stopOrdered, end: end})
}

// watches reports whether a process is in this run, and in no nested run that has a watch of its own.
func (s *supervision) watches(process procgroup.Identity) bool {
	for ancestor := range registry.Lineage(process) {
		_, nested := s.hooked.watchers.Load(ancestor)
		run, isRoot := s.peers.root(ancestor)
		if nested || isRoot && run == "" {
			return false
		}
		if ancestor == s.peers.self.Supervisor {
			return true
		}
	}
	return false
}

// hear takes a hook's sign of life, or a nested supervisor's word that it watches.
func (s *supervision) hear(conn net.Conn, req protocol.Request) error {
	peer, err := registry.Peer(conn)
	if err != nil || s.Agents == nil && !req.Watching || !s.watches(peer) {
		return err
	}
	if req.Watching {
		s.hooked.watchers.Range(func(id, _ any) bool {
			if !id.(procgroup.Identity).Alive() {
				s.hooked.watchers.Delete(id)
			}
			return true
		})
		s.hooked.watchers.Store(peer, true)
		return nil
	}
	host, err := hook.ParseHost(req.Hook)
	if err != nil {
		return err
	}
	if err := s.hooked.watch.Heard(registry.Lineage(peer), peer.Program().Env); err != nil {
		s.stopAgent(err)
		<-s.stopped.set // the agent sends nothing while it waits for its hook
		return nil
	}
	if _, told := s.hooked.told.LoadOrStore(host, true); !told {
		s.tell(s.Agents.Gated(host))
		if err := agents.CheckPolicy(host, s.Policy, s.Tool); err != nil {
			s.tell(err.Error())
		}
		if missed := agents.MissedBy(host, s.Policy); missed != "" {
			s.tell(missed)
		}
	}
	return nil
}

func (s *supervision) hasHeard(conn net.Conn) bool {
	peer, err := registry.Peer(conn)
	return err == nil && s.hooked.watch.HasHeard(registry.Lineage(peer))
}

// noteProxy takes the list of tools that an MCP proxy inside the run serves.
func (s *supervision) noteProxy(conn net.Conn, tools []string) error {
	peer, err := registry.Peer(conn)
	if err == nil {
		s.hooked.calls.Serves(peer, tools)
	}
	return err
}

// tell passes a line to the user. A detached run has only its log for that.
func (s *supervision) tell(line string) {
	if s.Detach {
		s.warn("%s", line)
	} else {
		s.guard.Put(protocol.Update{Notice: line})
	}
}
