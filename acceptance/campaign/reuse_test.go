//go:build campaign && linux

package campaign

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// TestPIDReuse gives each PID of a run to a bystander the moment that it is
// free, while the run is being killed.
func TestPIDReuse(t *testing.T) {
	begin(t)
	w, counts := harness.New(t), newTally(t)
	for n := range sized(9, 300) {
		containment := []string{"cgroup", "subreaper", "group"}[n%3]
		fault := []string{"none", "supervisor frozen", "both lost"}[n/3%3]
		play(t, fmt.Sprint("round ", n, ", ", containment, ", ", fault), func(r *round) {
			w := w.With(r)
			args := w.Play(reuser, fmt.Sprint("round-", n), containment, fault, fmt.Sprint(4+random(t, n).IntN(12)))
			cmd := w.Program(args[0], args[1:]...)
			cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWPID, syscall.CLONE_NEWNS
			for range strings.Lines(w.Launch(cmd).Wait().Exits(0).StdoutHas("reused").Stdout) {
				counts.add("PIDs reused")
			}
			counts.add("rounds")
		})
	}
}

// reuser is init of a PID namespace, where it may choose the next PID.
var reuser = harness.NewRole("reuser", func(args []string) int {
	if err := reusePIDs(args[0], args[1], args[2], args[3]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
})

func reusePIDs(id, containment, fault, size string) error {
	if os.Getpid() != 1 {
		return errors.New("not in a PID namespace of our own")
	}
	if err := syscall.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return err
	}
	// Half the tree dies of TERM, which frees its PIDs for the whole grace.
	const tree = `echo $PPID $$; for i in $(seq $0); do sleep 60 & echo $!; (trap '' TERM; exec sleep 60) & echo $!; done
		sleep 0.02; echo end; wait`
	run := exec.Command("deadbolt", "run", "--agent", id, "--containment", containment, "--grace", "60ms", "--", "sh", "-c", tree, size)
	output, err := run.StdoutPipe()
	if err := errors.Join(err, run.Start()); err != nil {
		return err
	}
	pids := []int{run.Process.Pid}
	words := bufio.NewScanner(output)
	for words.Split(bufio.ScanWords); words.Scan() && words.Text() != "end"; {
		pid, _ := strconv.Atoi(words.Text())
		pids = append(pids, pid)
	}
	if len(pids) < 3 {
		return errors.New("the tree did not form")
	}
	send := func(sig syscall.Signal, pids ...int) {
		for _, pid := range pids {
			if p, err := procgroup.Identify(pid); err == nil {
				_ = p.Signal(sig) // it may be gone
			}
		}
	}
	switch fault {
	case "supervisor frozen":
		send(syscall.SIGSTOP, pids[1])
	case "both lost": // with half the tree, so that the registry is full of stale PIDs
		send(syscall.SIGSTOP, pids[:2]...)
		send(syscall.SIGKILL, pids[:3+len(pids)/3]...)
	}

	bystanders := map[int]bool{}
	var killer, killerDone = 0, false
	for pass := 0; !killerDone; pass++ {
		for {
			var status syscall.WaitStatus
			pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
			if pid <= 0 {
				break
			} else if bystanders[pid] {
				return fmt.Errorf("the bystander with PID %d was signalled: status %#x", pid, status)
			}
			killerDone = killerDone || pid == killer
		}
		for _, pid := range pids {
			if _, err := os.Stat(fmt.Sprint("/proc/", pid)); err == nil {
				continue
			}
			if err := os.WriteFile("/proc/sys/kernel/ns_last_pid", []byte(strconv.Itoa(pid-1)), 0); err != nil {
				return err
			}
			got, err := syscall.ForkExec("/bin/sleep", []string{"sleep", "60"}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Setpgid: true}})
			if err != nil {
				return err
			}
			bystanders[got] = true
			if got == pid {
				fmt.Println("reused", pid)
			} else if len(bystanders) > 2000 { // a PID stays taken while it numbers a group
				pids = nil
			}
		}
		if pass == 10 {
			kill := exec.Command("deadbolt", "kill", id)
			if err := kill.Start(); err != nil {
				return err
			}
			killer = kill.Process.Pid
		}
		time.Sleep(2 * time.Millisecond)
	}
	for pid := range bystanders {
		if p, err := procgroup.Identify(pid); err != nil || !p.Alive() || p.Stopped() {
			return fmt.Errorf("the bystander with PID %d was signalled", pid)
		}
	}
	return nil
}
