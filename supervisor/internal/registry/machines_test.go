package registry

import (
	"crypto/rand"
	"net"
	"os"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

func ownEntry(t *testing.T) Entry {
	me, err := procgroup.Self()
	if err != nil {
		t.Fatal(err)
	}
	e := Entry{Store: rand.Text(), Run: "job", Shared: true, Host: "before-" + Host(), Supervisor: me}
	t.Cleanup(e.Remove)
	return e
}

func TestAnEntryOfThisBootIsLocalUnderAnyHostName(t *testing.T) {
	e := ownEntry(t)
	if !e.Elsewhere() {
		t.Error("a record that only the store has is taken for local") // as a cloned machine's may be
	}
	if err := e.Save(); err != nil {
		t.Fatal(err)
	}
	if open, _, err := List(e.Store); err != nil || len(open) != 1 || open[0].Foreign() || e.Foreign() {
		t.Errorf("listed %+v, %v", open, err)
	}
}

func TestAnEntryNeverGrowsOldEnoughToBeCleanedAway(t *testing.T) {
	e := ownEntry(t)
	r, err := Publish(e, os.Geteuid(), false)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Control.Close()
	defer r.Release()
	yesterday := time.Now().Add(-24 * time.Hour)
	if err := os.Chtimes(e.path(), yesterday, yesterday); err != nil {
		t.Fatal(err)
	}
	r.repair()
	if info, err := os.Stat(e.path()); err != nil || time.Since(info.ModTime()) > time.Hour {
		t.Errorf("it was not renewed: %v", err)
	}
}

// Older gVisor says of every connection what any kernel says of this one.
func TestAPeerThatIsOneselfIsNotTrusted(t *testing.T) {
	t.Chdir(t.TempDir()) // its path may be too long for a socket
	l, err := net.Listen("unix", "socket")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	conn, err := net.Dial("unix", "socket")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, peerErr := Peer(conn)
	_, userErr := PeerUser(conn)
	if peerErr == nil || userErr == nil || isSupervisor(conn, "socket") || new(listener).permits(conn) {
		t.Errorf("it is trusted: %v, %v", peerErr, userErr)
	}
}
