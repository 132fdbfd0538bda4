package procgroup_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

const patience = 15 * time.Second

func TestMain(m *testing.M) {
	// "hop UNTIL" starts its successor in a new session and exits.
	if len(os.Args) == 3 && os.Args[1] == "hop" {
		if until, _ := strconv.ParseInt(os.Args[2], 10, 64); time.Now().Unix() < until {
			attr := &syscall.ProcAttr{Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setsid: true}}
			_, _ = syscall.ForkExec(os.Args[0], os.Args, attr)
		}
		syscall.Exit(0)
	}
	if len(os.Args) == 3 && os.Args[1] == "identify" {
		pid, _ := strconv.Atoi(os.Args[2])
		id, _ := procgroup.Identify(pid)
		fmt.Print(id)
		syscall.Exit(0)
	}
	os.Exit(m.Run())
}

// eachContainment runs test under every containment that this host gives.
func eachContainment(t *testing.T, test func(*testing.T, procgroup.Containment)) {
	for _, c := range procgroup.Containments() {
		t.Run(string(c), func(t *testing.T) {
			if err := c.Available(); err != nil {
				t.Skip(err)
			}
			test(t, c)
		})
	}
}

// script is a started shell script. All its processes hold output open.
type script struct {
	*procgroup.Tree
	t      *testing.T
	output *os.File
}

// start runs text and waits for it to print one line.
func start(t *testing.T, c procgroup.Containment, text string) script {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	tree, err := procgroup.Start(procgroup.Command{
		Args: []string{"sh", "-c", text, os.Args[0]}, Stdout: w, Containment: c, Dir: t.TempDir(),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		tree.Stop(context.Background(), 0)
		r.Close()
	})
	_ = r.SetReadDeadline(time.Now().Add(patience))
	if _, err := r.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	return script{tree, t, r}
}

// rest returns what else was printed, failing if any process still holds the pipe.
func (s script) rest() string {
	s.t.Helper()
	_ = s.output.SetReadDeadline(time.Now().Add(2 * time.Second))
	text, err := io.ReadAll(s.output)
	if err != nil {
		s.t.Fatalf("a process is left: %v", err)
	}
	return string(text)
}

func (s script) loseKeeper() {
	s.t.Helper()
	keeper := s.Handle().Keepers[0]
	if err := keeper.Signal(syscall.SIGKILL); err != nil {
		s.t.Fatal(err)
	}
	eventually(s.t, "the keeper dies", func() bool { return !keeper.Alive() })
}

func TestStopLeavesNothing(t *testing.T) {
	hop := fmt.Sprintf(`("$0" hop %d &); echo; sleep 20`, time.Now().Unix()+60)
	cases := []struct {
		name, text string
		escapes    bool // from Group
	}{
		{"plain", `sleep 20 & sh -c 'sleep 20 & echo; sleep 20'`, false},
		{"ignores TERM", `trap '' TERM; sleep 20 & echo; sleep 20`, false},
		{"stopped child", `sleep 20 & kill -STOP $!; echo; sleep 20`, false},
		{"leader exits", `sleep 20 & echo`, false},
		{"forks on TERM", `trap 'sleep 20 & exit' TERM; echo; sleep 20 & wait`, false},
		{"deep", `f() { if [ $1 = 0 ]; then echo; sleep 20; else (f $(($1 - 1))); fi; :; }; f 40`, false},
		{"daemon", `(env -i setsid sleep 20 &); echo; sleep 20`, true},
		{"moving target", hop, true},
	}
	eachContainment(t, func(t *testing.T, c procgroup.Containment) {
		for _, tc := range cases {
			if tc.escapes && c == procgroup.Group {
				continue
			}
			for _, grace := range []time.Duration{0, 100 * time.Millisecond} {
				t.Run(fmt.Sprint(tc.name, "/", grace), func(t *testing.T) {
					s := start(t, c, tc.text)
					result := s.Stop(t.Context(), grace)
					s.rest()
					if result.Proved != (c != procgroup.Group) || len(result.Survivors) > 0 || result.Stopped == 0 {
						t.Errorf("result = %+v", result)
					}
					if _, err := os.Stat(s.Handle().Cgroup); err == nil {
						t.Errorf("cgroup %s is left", s.Handle().Cgroup)
					}
				})
			}
		}
	})
}

func TestCleanupRunsDuringGrace(t *testing.T) {
	eachContainment(t, func(t *testing.T, c procgroup.Containment) {
		// Were Stop to wait out the grace, the test would time out. The child
		// gives the word, as until it has dropped the trap it would swallow TERM.
		s := start(t, c, `trap 'sleep 0.2 && echo tidy; exit 7' TERM; (echo; exec sleep 20) & wait`)
		result := s.Stop(t.Context(), time.Hour)
		if got := s.rest(); got != "tidy\n" || result.Leader.ExitStatus() != 7 {
			t.Errorf("printed %q and exited %d", got, result.Leader.ExitStatus())
		}
	})
}

func TestCancelEndsGrace(t *testing.T) {
	s := start(t, "", `trap '' TERM; echo; sleep 20`)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if result := s.Stop(ctx, time.Hour); result.Leader.Signal() != syscall.SIGKILL {
		t.Errorf("leader ended with %v", result.Leader)
	}
}

func TestExitStatusSurvivesUntilStop(t *testing.T) {
	eachContainment(t, func(t *testing.T, c procgroup.Containment) {
		s := start(t, c, `echo; exit 3`)
		<-s.Exited()
		if result := s.Stop(t.Context(), time.Hour); result.Leader.ExitStatus() != 3 || result.Stopped != 0 {
			t.Errorf("result = %+v, status %v", result, result.Leader)
		}
	})
}

func TestFreezeAndThaw(t *testing.T) {
	eachContainment(t, func(t *testing.T, c procgroup.Containment) {
		file := filepath.Join(t.TempDir(), "ticks")
		size := func() int64 {
			info, _ := os.Stat(file)
			return info.Size()
		}
		s := start(t, c, `: >'`+file+`'; (for i in $(seq 2000); do echo; sleep 0.01; done >'`+file+`') & echo; wait`)
		if err := s.Freeze(t.Context()); err != nil {
			t.Fatal(err)
		}
		frozenAt := size()
		time.Sleep(100 * time.Millisecond)
		if size() != frozenAt {
			t.Fatal("the tree wrote while frozen")
		}
		s.Thaw()
		eventually(t, "the tree writes again", func() bool { return size() > frozenAt })
		if err := s.Freeze(t.Context()); err != nil {
			t.Fatal(err)
		}
		s.Stop(t.Context(), time.Hour)
		s.rest()
	})
}

func TestOrphansAreReaped(t *testing.T) {
	if err := procgroup.Subreaper.Available(); err != nil {
		t.Skip(err)
	}
	s := start(t, procgroup.Subreaper, `echo; (sleep 0.05 & echo $!); sleep 20`)
	var pid int
	if _, err := fmt.Fscan(s.output, &pid); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the orphan leaves the table", func() bool {
		_, err := procgroup.Identify(pid)
		return errors.Is(err, os.ErrProcessDone)
	})
}

func TestFindStopsATreeWhoseKeeperIsFrozen(t *testing.T) {
	eachContainment(t, func(t *testing.T, c procgroup.Containment) {
		s := start(t, c, `trap '' TERM; sleep 20 & echo; sleep 20`)
		if err := s.Handle().Keepers[0].Signal(syscall.SIGSTOP); err != nil {
			t.Fatal(err)
		}
		result := procgroup.Find(s.Handle()).Stop(t.Context(), 20*time.Millisecond)
		s.rest()
		if result.Proved != (c != procgroup.Group) {
			t.Errorf("result = %+v", result)
		}
	})
}

func TestNothingIsProvedWithoutAKeeper(t *testing.T) {
	eachContainment(t, func(t *testing.T, c procgroup.Containment) {
		s := start(t, c, `sleep 20 & echo; wait`)
		s.loseKeeper()
		result := s.Stop(t.Context(), 0)
		s.rest()
		if result.Proved {
			t.Errorf("result = %+v", result)
		}
	})
}

func TestBystandersAreLeftAlone(t *testing.T) {
	bystander := exec.Command("sleep", "20")
	if err := bystander.Start(); err != nil {
		t.Fatal(err)
	}
	id, err := procgroup.Identify(bystander.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	start(t, "", `echo; sleep 20`).Stop(t.Context(), 0)

	older, rebooted := id, id
	older.Start--
	rebooted.Boot = "another"
	for _, stale := range []procgroup.Identity{older, rebooted} {
		if err := stale.Signal(syscall.SIGKILL); !errors.Is(err, os.ErrProcessDone) {
			t.Errorf("signal to %v: %v", stale, err)
		}
		ids := []procgroup.Identity{stale}
		procgroup.Find(procgroup.Handle{Containment: procgroup.Group, Leader: stale, Keepers: ids, Seen: ids}).Stop(t.Context(), 0)
	}

	// It is still ours to signal and to wait for.
	if err := id.Signal(syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	_ = bystander.Wait()
	if status := bystander.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGHUP {
		t.Errorf("the bystander ended with %v", bystander.ProcessState)
	}
}

func TestSignalRefusesDangerousTargets(t *testing.T) {
	for _, pid := range []int{-1, -os.Getpid(), 0, 1, os.Getpid()} {
		// No signal is named, so nothing could be sent even if this were broken.
		if err := (procgroup.Identity{PID: pid}).Signal(); err == nil || errors.Is(err, os.ErrProcessDone) {
			t.Errorf("PID %d: %v", pid, err)
		}
	}
}

func TestTreeOutlivesTheThreadThatStartedIt(t *testing.T) {
	started := make(chan *procgroup.Tree)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread exits
		tree, err := procgroup.Start(procgroup.Command{Args: []string{"sleep", "0.3"}})
		if err != nil {
			t.Error(err)
		}
		started <- tree
	}()
	tree := <-started
	if tree == nil {
		return
	}
	<-tree.Exited()
	if status := tree.Stop(t.Context(), 0).Leader; !status.Exited() || status.ExitStatus() != 0 {
		t.Errorf("the command ended with %v", status)
	}
}

func TestStartErrors(t *testing.T) {
	plain := filepath.Join(t.TempDir(), "plain")
	if err := os.WriteFile(plain, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]error{"no-such-command": fs.ErrNotExist, "./no/such": fs.ErrNotExist, plain: fs.ErrPermission} {
		_, err := procgroup.Start(procgroup.Command{Args: []string{name}})
		if !errors.As(err, new(*procgroup.StartError)) || !errors.Is(err, want) {
			t.Errorf("%s: %v, want %v", name, err, want)
		}
	}
	for _, cmd := range []procgroup.Command{{}, {Args: []string{"true"}, Dir: plain}, {Args: []string{"true"}, Containment: "jail"}} {
		if _, err := procgroup.Start(cmd); err == nil || errors.As(err, new(*procgroup.StartError)) {
			t.Errorf("%+v: %v", cmd, err)
		}
	}
}

func TestAFolderThatTheUserCannotEnterIsNamed(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	closed, stranger := t.TempDir(), &syscall.Credential{Uid: 65534, Gid: 65534}
	if err := os.Chmod(closed, 0o700); err != nil {
		t.Fatal(err)
	}
	_, err := procgroup.Start(procgroup.Command{Args: []string{"true"}, Dir: closed, User: stranger})
	if err == nil || errors.As(err, new(*procgroup.StartError)) || !strings.Contains(err.Error(), closed) {
		t.Errorf("in a closed folder: %v", err)
	}
	_, err = procgroup.Start(procgroup.Command{Args: []string{closed + "/"}, Dir: "/", User: stranger})
	if !errors.As(err, new(*procgroup.StartError)) {
		t.Errorf("in an open folder: %v", err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
