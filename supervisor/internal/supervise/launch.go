package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/oklog/run"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/authority"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/logfile"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// supervise is the main function of the supervisor process.
func supervise(guard *launch.Link) {
	signals := protocol.StopSignals()
	p := protocol.ReceivePlan(guard)
	if p == nil {
		return
	}
	s := &supervision{Plan: p, guard: protocol.Outbox{Link: guard}, phase: waiting, report: p.NewReport(), events: make(chan func(), 16)}
	s.stopped.set, s.finished.set = make(chan struct{}), make(chan struct{})
	s.work, s.endWork = context.WithCancel(context.Background())
	s.grace, s.endGrace = context.WithCancel(context.Background())
	orders := launch.Messages[protocol.Order](guard)
	defer s.guard.Flush()

	if err := s.claim(); err != nil {
		cleanup.Abandon(p, err)
		s.tell(protocol.Update{Refused: protocol.ToWire(err)})
		s.tell(protocol.Update{Done: &outcome.Report{}})
		return
	}
	// The loop is not running yet, so its state is ours.
	s.report.Proved = true // until something starts
	servers, err := s.open()
	for range len(orders) {
		s.obey(<-orders)
	}
	if err == nil && s.ending == nil {
		err = s.start()
	}
	if err != nil {
		s.tell(protocol.Update{Refused: protocol.ToWire(err)})
		s.end(protocol.LaunchFailed(err))
	}
	s.advance()

	s.serve(orders, signals, append(servers, s.watch, s.renew, s.watchIdle, s.notify))
	s.gate.Close()
	s.tell(protocol.Update{Done: &s.report})
}

// serve runs the loop and its helpers. The loop's end stops the helpers, and a
// helper's failure stops the run.
func (s *supervision) serve(orders <-chan protocol.Order, signals <-chan os.Signal, helpers []func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var actors run.Group
	actors.Add(func() error {
		s.loop(orders, signals)
		s.finished.release(s.report)
		cancel()
		return nil
	}, func(err error) {
		if err != nil {
			s.post(func() { s.end(protocol.Ending{Reason: outcome.SupervisorLost, Detail: err.Error()}) })
		}
	})
	for _, helper := range helpers {
		actors.Add(func() error {
			if err := helper(ctx); err != nil {
				return err
			}
			<-ctx.Done()
			return nil
		}, func(error) {}) // the others serve until the stop is over
	}
	_ = actors.Run() // any error is in the report
}

// claim takes the run, or for Attach makes sure that it is live.
func (s *supervision) claim() (err error) {
	ctx := context.Background()
	me, err := procgroup.Self()
	if err != nil {
		return err
	}
	s.entry = s.Plan.Entry(me)
	if s.Enclosing != "" || s.Sidecar != nil {
		s.entry.Within = slices.Collect(registry.Lineage(me))
	}
	if s.gate, err = authority.OpenAuthority(s.Plan, ctx); err != nil {
		return err
	}
	for _, name := range protocol.Secrets(s.Store) {
		os.Unsetenv(name) // or the keepers of probes would inherit them
	}
	if s.Attach {
		err = s.attach(ctx)
	} else {
		err = s.own(ctx)
	}
	if err != nil {
		return errors.Join(err, s.gate.Close())
	}
	s.peers.init(s.entry, s.ApprovalWait)
	s.recorder = &recorder.Recorder{Entry: s.entry, Gate: func() (authority.Authority, error) {
		if s.Attach {
			return nil, recorder.ErrNotOurs
		}
		return s.gate, nil
	}}
	return nil
}

func (s *supervision) own(ctx context.Context) error {
	owner, err := s.entry.Encode()
	if err != nil {
		return err
	}
	s.granted = leaseClock{s.Shared}.Now()
	claimed, err := s.gate.Claim(ctx, admission.Claim{
		ID: s.ID, Name: s.Name, Host: s.entry.Host, Labels: s.Labels, Deadline: s.Until.Wall, TTL: s.LeaseTTL, Policy: s.Policy,
		Tool: s.Tool, Owner: owner,
	})
	if errors.Is(err, admission.ErrInDoubt) {
		s.disown(err)
	}
	if err != nil {
		return err
	}
	s.secret, s.Until = claimed.Secret, s.Until.Earlier(claimed.Run.Deadline)
	s.entry.Labels = claimed.Run.Labels
	if claimed.Run.Parent != "" {
		s.noteAncestors(ctx)
	}
	return nil
}

func (s *supervision) attach(ctx context.Context) error {
	standing, err := s.gate.Standing(ctx, s.ID)
	if err != nil {
		return err
	}
	if standing.Over != "" {
		return protocol.GateError(standing.Over, "run "+s.ID+" is over, or never was: "+standing.Reason)
	}
	s.entry.Store, s.Until = standing.Store, s.Until.Earlier(standing.Deadline)
	s.noteAncestors(ctx)
	return nil
}

// noteAncestors lets a kill of one of them find this tree without the store.
func (s *supervision) noteAncestors(ctx context.Context) {
	if gate, ok := s.gate.(*admission.Gate); ok {
		if line, err := gate.Lineage(ctx, s.ID); err == nil {
			s.entry.Ancestors = line[1:]
		}
	}
}

// open makes everything that must exist before the command does, and returns
// the servers for its sockets.
func (s *supervision) open() (servers []func(context.Context) error, err error) {
	uid := os.Geteuid()
	if s.Exec.User != nil {
		uid = int(s.Exec.User.Uid)
	}
	gate, isLocal := s.gate.(*admission.Gate)
	s.record, err = registry.Publish(s.entry, uid, isLocal)
	if err != nil {
		return nil, err
	}
	s.peers.record = s.record
	servers = append(servers, func(ctx context.Context) error { return s.serveControl(ctx, s.record.Control) })
	if isLocal {
		servers = append(servers, func(ctx context.Context) error { return s.serveGate(ctx, gate, s.record.Gate) })
	}

	s.Exec.Stdin, s.Exec.Stdout, s.Exec.Stderr = s.Stdin, s.Stdout, s.Stderr
	if s.Detach {
		if s.log, err = logfile.Open(s.LogDir); err != nil {
			return servers, fmt.Errorf("open the run's log: %w", err)
		}
		s.Exec.Stdout, s.Exec.Stderr = s.log.Input, s.log.Input
		_ = s.log.Input.Chown(uid, -1) // lets another user open /dev/stdout, where pipes have owners
	}
	if !s.NoRunEnv {
		s.Exec.Env = protocol.SetEnv(s.Exec.Env, "DEADBOLT_AGENT="+s.ID, "DEADBOLT_SOCK="+s.socket(), "DEADBOLT_ADMISSION_TOKEN="+s.secret)
	}
	return servers, nil
}

// socket returns where the run's processes ask for admission.
func (s *supervision) socket() string {
	if s.Enclosing != "" {
		return s.Enclosing
	}
	return s.recorder.Entry.GateSocket()
}

// start begins an attempt.
func (s *supervision) start() error {
	first := s.report.StartedAt.IsZero()
	if first {
		s.tell(protocol.Update{Starting: true})
		s.guard.Flush() // the link is all but empty, so this cannot block
	}
	tree, err := procgroup.Own(s.Exec)
	if err != nil {
		return err
	}
	s.current = &attempt{Tree: tree, began: time.Now()}
	s.phase, s.exited, s.pause.settled = running, tree.Exited(), false
	s.attempt.Store(s.current)
	s.publish()
	if first {
		s.report.StartedAt = time.Now().UTC()
	}
	if !s.Restart.Enabled() {
		_ = launch.Release(0, 1) // at worst a pipe stays open until the run ends
		if group := s.Exec.JoinGroup; group != 0 && tree.Handle().Containment != procgroup.Group && protocol.InLeadersGroup(group) {
			leaveSession(group)
		}
	}
	s.tell(protocol.Update{Started: &protocol.Started{Entry: s.entry, Socket: s.socket(), Secret: s.secret, Deadline: s.Until}})
	return nil
}

// leaveSession keeps Ctrl-Z harmless where no shell could undo it, as under
// "ssh -t host command". The kernel stops a process group only if some member's
// parent is elsewhere in its session, and we would be that parent.
func leaveSession(through int) {
	// The leader of a group may not start a session.
	if syscall.Setpgid(0, through) == nil {
		if _, err := syscall.Setsid(); err != nil {
			_ = syscall.Setpgid(0, 0)
		}
	}
}

// disown leaves word that nothing was started, for a claim that the store may
// hold. Without it, every halt would wait for this supervisor's proof.
func (s *supervision) disown(cause error) {
	report, e := s.NewReport(), s.entry
	report.Proved = true
	protocol.Conclude(&report, protocol.LaunchFailed(cause))
	e.Outcome = report.Encode()
	_ = e.Save() // the process is about to exit, and reports the cause
}
func Helper() launch.Helper { return launch.Helper{Name: "run-supervisor", Main: supervise} }
