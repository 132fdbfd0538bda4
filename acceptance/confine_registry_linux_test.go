package acceptance_test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// An abstract address is anyone's to take, and a confined job runs as the user whom clients trust.
func TestAConfinedJobCannotAnswerForASupervisor(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	other, err := procgroup.Identify(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	other.Start++ // so it is no process's
	gate := other.String() + ".gate"
	r.Start(r.confined("", strings.Join(r.Play(eagerGate, "@deadbolt/"+gate, "@deadbolt/"+other.String()+".ctl"), " "))...).Await("listening")
	r.Setenv("DEADBOLT_SOCK", "/tmp/deadbolt-0/"+gate)
	r.Run("admit", "read").Check(!r.Exists("work/asked"), "the job was taken for the supervisor")
}

// eagerGate listens at addresses, and leaves a file if it is asked anything.
var eagerGate = harness.NewRole("eager-gate", func(addresses []string) int {
	for _, address := range addresses {
		listener, err := net.Listen("unix", address)
		if err != nil {
			return 1
		}
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				if n, _ := conn.Read(make([]byte, 1)); n > 0 {
					_ = os.WriteFile("asked", nil, 0o600)
				}
				conn.Close()
			}
		}()
	}
	fmt.Println("listening")
	time.Sleep(time.Minute)
	return 0
})
