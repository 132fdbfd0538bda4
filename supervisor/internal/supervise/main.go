package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/oklog/run"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/logfile"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/rungate"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// Helper is the supervisor process. Its name shares no word with the guard's, so
// that one kill by name does not take both.
func Helper() launch.Helper { return launch.Helper{Name: helperName, Main: supervise} }

const helperName = "run-supervisor"

// supervise is the main function of the supervisor process.
func supervise(guard *launch.Link) {
	signals := protocol.StopSignals()
	launch.Catch(make(chan os.Signal, 1), syscall.SIGPIPE) // or a warning to a closed pipe would end the run
	p := protocol.ReceivePlan(guard)
	if p == nil {
		return
	}
	s := newSupervision(p, guard)
	orders := launch.Messages[protocol.Order](guard)
	defer s.guard.Flush()

	if err := s.connect(guard); err != nil {
		s.guard.Put(cleanup.Abandon(p, err))
		s.guard.Put(protocol.Update{Done: &outcome.Report{}})
		return
	}
	// The loop is not running yet, so its state is ours.
	tasks, err := s.prepare()
	if err != nil {
		s.failLaunch(err)
	}
	for range len(orders) {
		s.handle(s.eventOf(<-orders))
	}
	s.next = askToStart
	if s.claimAdmitsStart() {
		s.next = checkCommand
	}
	s.advance()

	s.serve(orders, signals, append(tasks, s.watch, s.renew, s.watchIdle, s.watchLimits, s.notify, s.tellProgress))
	s.gate.Close()
	s.guard.Put(protocol.Update{Done: &s.report})
}

// serve runs the loop and the tasks. The loop's end stops the tasks, and a task's
// failure stops the run.
func (s *supervision) serve(orders <-chan protocol.Order, signals <-chan os.Signal, tasks []task) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var actors run.Group
	actors.Add(func() error {
		s.loop(orders, signals)
		close(s.finished)
		cancel()
		return nil
	}, func(err error) {
		if err != nil {
			s.post(stopFor(outcome.SupervisorLost, err.Error()))
		}
	})
	for _, task := range tasks {
		actors.Add(func() error {
			if err := task(ctx); err != nil {
				return err
			}
			<-ctx.Done()
			return nil
		}, func(error) {}) // the others serve until the stop is over
	}
	_ = actors.Run() // any error is in the report
}

// connect opens the gate and takes the run, or for Attach makes sure that it is live.
func (s *supervision) connect(guard *launch.Link) error {
	ctx := context.Background()
	me, err := procgroup.Self()
	if err := cmp.Or(err, registry.CheckPeer(guard.Stream)); err != nil {
		return err
	}
	s.entry = s.Entry(me)
	if s.Enclosing != "" || s.Sidecar != nil {
		s.entry.Within = slices.Collect(registry.Lineage(me))
	}
	s.gate, err = rungate.Open(ctx, s.Plan)
	if err != nil {
		return err
	}
	for _, name := range protocol.Secrets(s.Store) {
		os.Unsetenv(name) // or the keepers of probes would inherit them
	}
	if s.Attach {
		err = s.attach(ctx)
	} else {
		err = s.claim(ctx)
	}
	if err != nil {
		return errors.Join(err, s.gate.Close())
	}
	s.peers.init(s.entry, s.ApprovalWait)
	s.recorder = recorder.New(s.entry, s.gate)
	return nil
}

func (s *supervision) claim(ctx context.Context) error {
	owner, err := s.entry.Encode()
	if err != nil {
		return err
	}
	claim := admission.Claim{
		ID: s.ID, Name: s.Name, Host: s.entry.Host, Labels: s.Labels,
		Deadline: s.Until.Wall, TTL: s.LeaseTTL, Policy: s.Policy, Owner: owner, Singleton: s.Singleton,
	}
	if s.claimAdmitsStart() {
		claim.Tool = s.Tool
	}
	s.granted = leaseClock{s.Shared}.Now()
	claimed, err := s.gate.Claim(ctx, claim)
	if errors.Is(err, admission.ErrInDoubt) {
		s.disown(err)
	}
	if err != nil {
		return err
	}
	s.secret = claimed.Secret
	s.Until = s.Until.Earlier(claimed.Run.Deadline)
	s.entry.Labels = claimed.Run.Labels
	if claimed.Run.Parent != "" {
		s.noteAncestors(ctx)
	}
	return nil
}

// disown leaves word that nothing was started, for a claim that the store may
// hold. Without it, every halt would wait for this supervisor's proof.
func (s *supervision) disown(cause error) {
	protocol.Conclude(&s.report, protocol.LaunchFailed(cause))
	s.entry.Outcome = s.report.Encode()
	_ = s.entry.Save() // the process is about to exit, and reports the cause
}

func (s *supervision) attach(ctx context.Context) error {
	standing, err := s.gate.Standing(ctx, s.ID)
	if err != nil {
		return err
	}
	if standing.Over != "" {
		return protocol.GateError(standing.Over, "run "+s.ID+" is over, or never was: "+standing.Reason)
	}
	s.entry.Store = standing.Store
	s.Until = s.Until.Earlier(standing.Deadline)
	s.noteAncestors(ctx)
	return nil
}

// noteAncestors lets a kill of one of them find this tree without the store.
func (s *supervision) noteAncestors(ctx context.Context) {
	if s.gate.Store == nil {
		return
	}
	line, err := s.gate.Store.Supervision().Lineage(ctx, s.ID)
	if err == nil {
		s.entry.Ancestors = line[1:]
	}
}

// prepare makes everything that must exist before the command does. It returns
// the tasks of the services that it opened, also with an error.
func (s *supervision) prepare() ([]task, error) {
	s.Exec.Stdin, s.Exec.Stdout, s.Exec.Stderr = s.Stdin, s.Stdout, s.Stderr
	if err := checkHeadroom(); err != nil {
		return nil, err
	}
	tasks, err := s.listen()
	if err == nil && s.OnStop != "" {
		s.sparers()
	}
	if err != nil || !s.Detach {
		return tasks, err
	}
	s.log, err = logfile.Open(s.LogDir)
	if err != nil {
		return tasks, fmt.Errorf("open the run's log: %w", err)
	}
	s.Exec.Stdout, s.Exec.Stderr = s.log.Input, s.log.Input
	_ = s.log.Input.Chown(s.JobUID(), -1) // lets another user open /dev/stdout, where pipes have owners
	return tasks, nil
}
