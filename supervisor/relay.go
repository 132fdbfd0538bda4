package supervisor

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/terminal"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A relay stands in for the command towards whoever started a dedicated
// process: it passes signals on and mirrors job control.
type relay struct {
	job     *Job
	tty     *terminal.Terminal
	signals chan os.Signal // nil unless dedicated
	// looks is nil unless the command may have the terminal to itself, and held says that it last did.
	looks <-chan time.Time
	held  bool

	tree       procgroup.Handle
	group      int  // the command's process group; zero until it has started
	suspending bool // a SIGTSTP is on its way to the command
	shared     bool // that group is ours, so the terminal signals the command itself
}

// lastSignal is the highest on Linux. Asking for one that a system lacks does nothing.
const lastSignal = 64

// notRelayed are the signals that mean something to this process itself.
var notRelayed = []syscall.Signal{
	syscall.SIGCHLD,                 // of our own helper
	syscall.SIGPIPE,                 // of our own writes
	syscall.SIGURG, syscall.SIGPROF, // the Go runtime's
	syscall.SIGTTIN, syscall.SIGTTOU, // stop us with the rest of a background job
	syscall.SIGTSTP, // caught only once the command runs
}

func newRelay(job *Job, tty *terminal.Terminal) *relay {
	r := &relay{job: job, tty: tty, held: job.plan.Exec.Foreground && tty.Foreground()}
	if job.cfg.Dedicated && !job.plan.Detach {
		r.signals = make(chan os.Signal, 32)
		for sig := syscall.Signal(1); sig <= lastSignal; sig++ {
			if !slices.Contains(notRelayed, sig) {
				launch.Catch(r.signals, sig)
			}
		}
	}
	return r
}

func (r *relay) started(tree procgroup.Handle) {
	if r.group != 0 {
		r.tty.Pass(r.group, syscall.Getpgrp()) // from the last attempt
	}
	r.tree, r.group = tree, tree.Leader.PID
	r.shared = r.job.plan.Exec.JoinGroup != 0 && tree.Containment != procgroup.Group
	if r.shared {
		r.group = syscall.Getpgrp()
	}
	if r.signals != nil && (!r.shared || r.job.cfg.OpensGate) {
		launch.Catch(r.signals, syscall.SIGTSTP)
	}
	if r.signals != nil && !r.shared && r.job.plan.Exec.JoinGroup != 0 && !signal.Ignored(syscall.SIGHUP) {
		r.looks = time.Tick(250 * time.Millisecond)
	}
}

// look makes up for the SIGHUP of a closed terminal, which goes only to the group that had it.
func (r *relay) look() {
	if !r.tty.Lost() {
		r.held = r.tty.HeldBy(r.group)
		return
	}
	r.looks = nil
	if r.held {
		r.signal(syscall.SIGHUP)
	}
}

func (r *relay) signal(sig syscall.Signal) {
	switch sig {
	case syscall.SIGTERM, syscall.SIGHUP:
		r.send(protocol.Order{Stop: &protocol.Ending{Reason: outcome.Signalled, Signal: sig}})
	case syscall.SIGINT, syscall.SIGQUIT:
		switch {
		case r.group == 0: // the command may not have been there to get it
			r.send(protocol.Order{Stop: &protocol.Ending{Reason: outcome.Signalled, Signal: sig}})
		case !r.shared:
			r.send(protocol.Order{GroupSignal: sig})
		case !r.tty.Foreground(): // so it was not typed
			r.send(protocol.Order{Signal: sig})
		}
		r.send(protocol.Order{Interrupted: true})
	case syscall.SIGWINCH:
		if !r.shared {
			r.send(protocol.Order{GroupSignal: sig})
		}
	case syscall.SIGTSTP:
		if r.shared {
			suspendSelf()
			return
		}
		r.suspending = true // stopping now would strand the order
		r.send(protocol.Order{GroupSignal: sig})
	case syscall.SIGCONT:
		if r.job.plan.Exec.Foreground && r.group != 0 {
			r.tty.Pass(syscall.Getpgrp(), r.group) // after fg, and before it can touch the terminal
		}
		if !r.shared {
			r.send(protocol.Order{GroupSignal: sig})
		}
		r.send(protocol.Order{Continued: true})
	default:
		r.send(protocol.Order{Signal: sig})
	}
}

// send drops a signal rather than block the goroutine that drains the updates.
func (r *relay) send(o protocol.Order) {
	select {
	case r.job.orders <- o:
	default:
		if o.Stop != nil {
			go r.job.send(o)
		}
	}
}

// suspended answers the stop of a command that has a process group of its own.
// Unless the user is working with it, it gets the terminal only when it asks, since
// until then a calling script or a pager needs it. macOS fails the call that asked.
func (r *relay) suspended(sig syscall.Signal) {
	if r.signals == nil {
		return
	}
	ours := syscall.Getpgrp()
	switch sig {
	case syscall.SIGTTIN, syscall.SIGTTOU:
		if r.suspending {
			return // continuing it would undo the Ctrl-Z; it asks again after fg
		}
		if !r.handOver(ours) {
			suspendSelf()
		}
	case syscall.SIGTSTP:
		if r.tty.Pass(r.group, ours) || r.suspending {
			r.suspending = false
			suspendSelf()
		}
	}
}

// handOver gives the command the terminal, if we have it, and continues it.
// SIGCONT discards a Ctrl-Z that is typed between the two, so as in a shell's fg
// nothing may come between them: no reading of the table, and no message.
func (r *relay) handOver(ours int) bool {
	members, err := procgroup.Find(r.tree).Processes()
	if !r.tty.Pass(ours, r.group) {
		return false
	}
	for _, p := range members {
		if p.Group == r.group {
			_ = p.Signal(syscall.SIGCONT) // it may have just exited
		}
	}
	if err != nil {
		r.send(protocol.Order{GroupSignal: syscall.SIGCONT})
	}
	r.send(protocol.Order{Continued: true}) // the run may have been paused meanwhile
	return true
}

// cleared takes the terminal from an attempt that has ended or failed to start.
func (r *relay) cleared() {
	if r.job.plan.Exec.Foreground {
		r.tty.Reclaim()
	}
}

// finish gives the terminal back as the command would have, had it been let.
func (r *relay) finish(report Report) {
	r.cleared()
	if r.signals == nil || r.group == 0 {
		return
	}
	if !r.shared {
		r.tty.Pass(r.group, syscall.Getpgrp())
	}
	if report.Reason != outcome.Completed || report.Signal != "" {
		r.tty.Restore()
	}
}

// suspendSelf stops this process, so that its shell sees a stopped job. In the
// session leader's group there is no such shell to continue it.
func suspendSelf() {
	if os.Getpid() == 1 || protocol.InLeadersGroup(syscall.Getpgrp()) {
		raise(syscall.SIGCONT)
		return
	}
	admission.Quiesce(func() {
		continued := make(chan os.Signal, 1)
		signal.Notify(continued, syscall.SIGCONT)
		launch.Catch(continued, syscall.SIGTSTP) // one right after fg discards the SIGCONT
		defer signal.Stop(continued)
		raise(syscall.SIGSTOP)
		<-continued // the stop may reach this thread last
	})
}

// DieAsTheCommandDid ends a dedicated process with SIGINT if that is what ended
// the command. A shell leaves a loop only when its child dies of the signal.
func DieAsTheCommandDid(r Report) {
	if r.Signal == "SIGINT" && r.ExitCode == 128+int(syscall.SIGINT) {
		signal.Reset(syscall.SIGINT)
		raise(syscall.SIGINT)
		time.Sleep(100 * time.Millisecond) // another thread may be the one to take it
	}
}

// raise sends sig to this process, unless it is init.
func raise(sig syscall.Signal) {
	pid := os.Getpid()
	if pid > 1 {
		_ = syscall.Kill(pid, sig) // a process may always signal itself
	}
}

// SuspendSafely makes Ctrl-Z wait for any commit in progress. It is for a
// process that opens the gate itself: suspended with the store's lock, it would
// block every other writer.
func SuspendSafely() {
	signals := make(chan os.Signal, 4)
	launch.Catch(signals, syscall.SIGTSTP)
	go func() {
		for range signals {
			suspendSelf()
		}
	}()
}
