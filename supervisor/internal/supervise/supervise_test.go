package supervise

import (
	"net"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

func TestCtrlZBetweenAttemptsIsAnswered(t *testing.T) {
	ours, theirs := net.Pipe()
	s := &supervision{phase: waiting, guard: protocol.Outbox{Link: launch.NewLink(ours, protocol.MaxMessage)}}
	s.obey(protocol.Order{GroupSignal: syscall.SIGTSTP})
	go func() {
		s.guard.Flush()
		ours.Close()
	}()
	var n protocol.Update
	if err := launch.NewLink(theirs, protocol.MaxMessage).Receive(&n); err != nil || n.Suspended != syscall.SIGTSTP {
		t.Errorf("news = %+v, %v", n, err)
	}
}
