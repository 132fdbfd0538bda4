package acceptance_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// holder touches that many MiB and keeps them. With a
// file's name, they are that file's pages, which it shares.
var holder = harness.NewRole("hold-memory", func(args []string) int {
	size, _ := strconv.Atoi(args[0])
	fd, flags := -1, syscall.MAP_ANON|syscall.MAP_PRIVATE
	if len(args) > 1 {
		fd, _ = syscall.Open(args[1], syscall.O_RDWR, 0)
		flags = syscall.MAP_SHARED
	}
	memory, err := syscall.Mmap(fd, 0, size<<20, syscall.PROT_READ|syscall.PROT_WRITE, flags)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	for i := 0; i < len(memory); i += 4096 {
		memory[i] = 1
	}
	fmt.Println("holding")
	time.Sleep(2 * harness.Patience)
	return 0
})

func (r rig) hold(args ...string) string { return strings.Join(r.Play(holder, args...), " ") }

func TestTooManyProcessesStopTheTreeWithoutGrace(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		const script = `trap '' TERM; for n in 1 2 3 4 5 6 7 8; do sleep 60 & done; wait`
		r.Run(r.runSh("--max-processes 8 --grace 1h --restart always", script)...).
			Exits(exitStopped).StderrHas("process limit (9 processes, and --max-processes is 8)")
		r.reported("process_limit")
	})
}

func TestTooMuchMemoryInAllProcessesTogetherStopsTheTree(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		r.Run(r.runSh("--max-memory 48M --grace 1h", r.hold("30")+" & "+r.hold("30")+"; wait")...).
			Exits(exitStopped).StderrHas("memory limit", "the most in player", "--max-memory is 48 MiB")
		r.reported("memory_limit")
	})
}

// The run is stopped in the end by the limit that it does pass, which shows that it was being watched.
func TestSharedMemoryCountsOnce(t *testing.T) {
	needLinux(t)
	r := newRig(t)
	shared, err := os.CreateTemp("/dev/shm", "deadbolt-test-")
	if err != nil {
		t.Skip(err)
	}
	defer shared.Close()
	defer os.Remove(shared.Name())
	if shared.Chmod(0o666) != nil || shared.Truncate(30<<20) != nil {
		t.Fatal("the shared file cannot be made")
	}
	holders := strings.Repeat(r.hold("30", shared.Name())+" & ", 3)
	script := holders + `until [ -e more ]; do sleep 0.2; done; sleep 0.2; for n in 1 2 3 4; do sleep 60 & done; wait`
	run := r.Start(r.runSh("--max-memory 80M --max-processes 7", script)...).Await("holding\nholding\nholding")
	r.Write("more", "")
	run.Wait().Exits(exitStopped)
	r.reported("process_limit")
}

func TestLimitsOfSizeComeFromAJobFileAndBindAnMCPServer(t *testing.T) {
	r := newRig(t)
	r.Write("job.toml", "command = 'sleep 60 & sleep 60 & wait'\nmax-processes = 2\nmax-memory = '1.5 GiB'\nreport = 'report.json'\n")
	r.Run("run", "-f", "job.toml").Exits(exitStopped)
	r.reported("process_limit")

	proxy := r.Command(append([]string{"mcp-proxy", "--tools", "a", "--max-memory", "16m", "--"}, r.Play(holder, "30")...)...)
	input, err := proxy.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	running := r.Launch(proxy)
	running.Until("the server is stopped", func() bool { return strings.Contains(running.Stderr(), "(memory_limit)") })
}

func TestASizeThatCouldNotBindIsRefused(t *testing.T) {
	r := newRig(t)
	for _, size := range []string{"512", "0", "0G", "-1G", "10K", "1X", "G", "1e9G", "9999999999T", ""} {
		r.Run("run", "--max-memory", size, "--", "true").Exits(2).StderrHas("max-memory")
	}
	for _, count := range []string{"0", "-1", "1.5", ""} {
		r.Run("run", "--max-processes", count, "--", "true").Exits(2).StderrHas("max-processes")
	}
}
