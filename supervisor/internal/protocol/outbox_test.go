package protocol

import (
	"net"
	"syscall"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
)

func TestNewsWaitsForASuspendedReader(t *testing.T) {
	ours, theirs := net.Pipe() // which has no buffer at all
	defer ours.Close()
	box := Outbox{Link: launch.NewLink(ours, MaxMessage)}
	const count = 500
	for i := range syscall.Signal(count) {
		box.Put(Update{Suspended: i})
	}
	reader := launch.NewLink(theirs, MaxMessage)
	for i := range syscall.Signal(count) {
		var n Update
		if err := reader.Receive(&n); err != nil || n.Suspended != i {
			t.Fatalf("news %d: %+v, %v", i, n, err)
		}
	}
	box.Flush()
}
