//go:build interop && linux

package acceptance_test

import (
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/fleet"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func TestInteropFleetWaitRidesOutARestart(t *testing.T) {
	t.Parallel()
	server := fleet.NewServer(t)
	w := fleet.Join(harness.New(t), "host", server.URL())
	w.OK("run", "--agent", "job", "--detach", "--", "sh", "-c", "echo before; "+awaitFile("back")+"; echo after; exit 3")
	wait, logs := w.Start("wait", "job"), w.Start("logs", "-f", "job").Await("before")
	time.Sleep(time.Second) // wait says nothing when it has begun
	server.Stop()
	time.Sleep(2 * time.Second)
	server.Start()
	w.Write("back", "")
	wait.Wait().Exits(3)
	logs.Wait().Exits(0).StdoutIs("before\nafter\n")
}
