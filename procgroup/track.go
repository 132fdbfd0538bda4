package procgroup

import (
	"os"
	"os/signal"
	"syscall"
)

// track follows a tree under Group containment, until it is stopped.
//
// The leader is left unreaped until then. That keeps its PID, which is the
// group's number, from passing to a stranger.
func (t *Tree) track() {
	exited := make(chan struct{})
	t.exited, t.changed, t.suspended = exited, make(chan struct{}, 1), make(chan syscall.Signal, 1)
	t.groups = ledGroups{}
	looked := make(chan struct{}, 1)
	go func() {
		ended := make(chan os.Signal, 1)
		signal.Notify(ended, syscall.SIGCHLD)
		defer signal.Stop(ended)
		for t.leader.Alive() {
			if t.leader.Stopped() {
				t.noteSuspension()
			}
			select {
			case <-ended:
			case <-looked:
			}
		}
		close(exited)
	}()
	go func() {
		forks := newForkWatch()
		defer forks.close()
		for !t.leader.wasReaped() {
			members, _ := t.Processes() // a failed look is made up for by the next
			forks.wait(identities(members))
			offer(looked, struct{}{})
		}
	}()
}

func (t *Tree) noteSuspension() {
	if status := reaper.reap(t.leader, syscall.WNOHANG|syscall.WUNTRACED); status.Stopped() {
		offer(t.suspended, status.StopSignal())
	}
}

func (c *child) wasReaped() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}
