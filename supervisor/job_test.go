package supervisor_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func config(t *testing.T, script string) supervisor.Config {
	t.Parallel()
	return supervisor.Config{
		Command: []string{"sh", "-c", script},
		Store:   admission.Paths{DB: filepath.Join(t.TempDir(), "state", "db")},
		Grace:   50 * time.Millisecond,
	}
}

// running is a job whose script has printed one line.
type running struct {
	*supervisor.Job
	t      *testing.T
	line   string
	output *bufio.Reader
}

func start(ctx context.Context, t *testing.T, cfg supervisor.Config) running {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	cfg.Stdout = w
	job, err := supervisor.Start(ctx, cfg)
	w.Close()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = job.Wait() }) // ctx has ended by then
	_ = r.SetReadDeadline(time.Now().Add(15 * time.Second))
	output := bufio.NewReader(r)
	line, err := output.ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return running{job, t, strings.TrimSpace(line), output}
}

// ends checks the report, and that no process holds the job's output open.
func (r running) ends(reason outcome.Reason, status int) supervisor.Report {
	r.t.Helper()
	report, err := r.Wait()
	if err != nil || report.Reason != reason || report.ExitCode != status {
		r.t.Errorf("report = %+v, %v; want %s and %d", report, err, reason, status)
	}
	if _, err := io.ReadAll(r.output); err != nil {
		r.t.Errorf("a process is left: %v", err)
	}
	return report
}

func open(t *testing.T, store admission.Paths) *admission.Gate {
	t.Helper()
	gate, err := admission.Open(t.Context(), admission.Options{Paths: store})
	must(t, err)
	t.Cleanup(func() { gate.Close() })
	return gate
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const stubborn = `trap '' TERM; sleep 20 & echo $PPID; sleep 20`

func TestContextKillsTheRun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	job := start(ctx, t, config(t, stubborn))
	cancel()
	job.ends(outcome.Killed, outcome.ExitStopped)
}

func TestLibraryKillStopsTheTree(t *testing.T) {
	cfg := config(t, stubborn)
	job := start(t.Context(), t, cfg)
	_, err := open(t, cfg.Store).Kill(t.Context(), job.ID())
	must(t, err)
	job.ends(outcome.Killed, outcome.ExitStopped)
}

func TestLosingOneHelperLeaksNothing(t *testing.T) {
	for victim, reason := range []outcome.Reason{outcome.SupervisorLost, outcome.GuardLost} {
		t.Run(string(reason), func(t *testing.T) {
			cfg := config(t, stubborn)
			cleaned := filepath.Join(t.TempDir(), "cleaned")
			cfg.OnStop = "sleep 0.1; echo > '" + cleaned + "'"
			job := start(t.Context(), t, cfg)
			must(t, helpers(t, job.line)[victim].Signal(syscall.SIGKILL))
			job.ends(reason, outcome.ExitStopped)
			if _, err := os.Stat(cleaned); err != nil {
				t.Errorf("Wait returned before the run had cleaned up: %v", err)
			}
		})
	}
}

// helpers returns the supervisor that has the given PID, and its guard.
func helpers(t *testing.T, supervisorPID string) (both [2]procgroup.Identity) {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(supervisorPID))
	must(t, err)
	both[0], err = procgroup.Identify(pid)
	must(t, err)
	for both[1] = range both[0].Ancestors() {
		break
	}
	return both
}

func TestTheCallerEndsARunThatLosesBothHelpers(t *testing.T) {
	cfg := config(t, `trap '' TERM; echo $PPID > supervisor; sleep 20`)
	// Otherwise the guard's death would orphan the supervisor's group, and the kernel would wake it.
	cfg.Dir, cfg.Detach = t.TempDir(), true
	must(t, syscall.Mkfifo(filepath.Join(cfg.Dir, "supervisor"), 0o600))
	job, err := supervisor.Start(t.Context(), cfg)
	must(t, err)
	pid, err := os.ReadFile(filepath.Join(cfg.Dir, "supervisor"))
	must(t, err)
	both := helpers(t, string(pid))
	must(t, both[0].Signal(syscall.SIGSTOP))
	for both[0].Alive() && !both[0].Stopped() {
		time.Sleep(time.Millisecond)
	}
	must(t, both[1].Signal(syscall.SIGKILL))

	if report, _ := job.Wait(); report.Reason != outcome.GuardLost || report.ProcessesStopped == 0 || len(report.Survivors) > 0 {
		t.Errorf("report = %+v", report)
	}
	run, err := open(t, cfg.Store).Run(t.Context(), job.ID())
	if err != nil || run.State != admission.StateKilled || run.Outcome == nil {
		t.Errorf("the end is not recorded: %+v, %v", run, err)
	}
}

func TestTheCallersOtherChildrenAreLeftAlone(t *testing.T) {
	cfg := config(t, `sleep 20 & echo`)
	other := exec.Command("sh", "-c", "exit 9")
	must(t, other.Start())
	start(t.Context(), t, cfg).ends(outcome.Completed, 0)
	if _ = other.Wait(); other.ProcessState.ExitCode() != 9 {
		t.Errorf("the other child: %v", other.ProcessState)
	}
}

func TestTheRunOutlivesTheThreadThatStartedIt(t *testing.T) {
	cfg := config(t, `sleep 0.3; exit 4`)
	jobs := make(chan *supervisor.Job)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread exits
		job, _ := supervisor.Start(t.Context(), cfg)
		jobs <- job
	}()
	job := <-jobs
	if job == nil {
		t.Fatal("the job did not start")
	}
	if report, err := job.Wait(); err != nil || report.ExitCode != 4 {
		t.Errorf("report = %+v, %v", report, err)
	}
}

func TestClientIsAdmittedAsTheRun(t *testing.T) {
	cfg := config(t, stubborn)
	cfg.Policy = admission.Policy{Tools: []string{"read"}, OfflineTools: []string{}, MaxCalls: new(int64(1))}
	job := start(t.Context(), t, cfg)
	client := job.Client()
	defer client.Close()
	for _, step := range []struct {
		tool string
		want admission.Code
	}{{"rm", admission.CodePurposeExceeded}, {"read", ""}, {"read", admission.CodeSpendCap}} {
		if d, err := client.Admit(t.Context(), admission.Request{Tool: step.tool}); err != nil || d.Code != step.want {
			t.Errorf("%s: %+v, %v", step.tool, d, err)
		}
	}
}

func TestAnEmptyListAndEnvironmentStayEmpty(t *testing.T) {
	cfg := config(t, `echo "home=$HOME"; sleep 20`)
	cfg.Policy.Tools, cfg.ClearEnv, cfg.NoRunEnv = []string{}, true, true
	job := start(t.Context(), t, cfg)
	client := job.Client()
	defer client.Close()
	if d, _ := client.Admit(t.Context(), admission.Request{Tool: "read"}); d.Code != admission.CodePurposeExceeded || job.line != "home=" {
		t.Errorf("decision %+v, and the command printed %q", d, job.line)
	}
}

func TestAttachFollowsARunWithoutClosingIt(t *testing.T) {
	cfg := config(t, `echo`)
	cfg.ID, cfg.Attach = "shared", true
	gate := open(t, cfg.Store)
	if _, err := supervisor.Start(t.Context(), cfg); !errors.Is(err, admission.ErrOver) {
		t.Errorf("attaching to no run: %v", err)
	}
	_, err := gate.Supervision().Claim(t.Context(), admission.Claim{ID: cfg.ID})
	must(t, err)
	start(t.Context(), t, cfg).ends(outcome.Completed, 0)

	cfg.Command[2] = stubborn
	first, second := start(t.Context(), t, cfg), start(t.Context(), t, cfg)
	stop, err := supervisor.Kill(t.Context(), cfg.Store, supervisor.Target{ID: cfg.ID})
	if err != nil || len(stop.Trees) != 2 {
		t.Errorf("stop = %+v, %v", stop, err)
	}
	first.ends(outcome.Killed, outcome.ExitStopped)
	second.ends(outcome.Killed, outcome.ExitStopped)
}

func TestAHurryThroughTheStoreCutsTheGraceShort(t *testing.T) {
	cfg := config(t, stubborn)
	cfg.Grace = time.Hour
	job := start(t.Context(), t, cfg)
	gate := open(t, cfg.Store)
	_, err := gate.Kill(t.Context(), job.ID())
	must(t, err)
	<-job.Stopping()
	must(t, gate.Supervision().Hurry(t.Context(), job.ID()))
	if report := job.ends(outcome.Killed, outcome.ExitStopped); report.Signal != "SIGKILL" {
		t.Errorf("the command was left to finish: %+v", report)
	}
}

func TestPWDFollowsTheWorkingDirectory(t *testing.T) {
	cfg := config(t, "")
	cfg.Command, cfg.Env, cfg.Dir = []string{"printenv", "PWD"}, []string{"PWD=/"}, t.TempDir()
	if job := start(t.Context(), t, cfg); job.line != cfg.Dir {
		t.Errorf("PWD = %q, want %q", job.line, cfg.Dir)
	}
}

func TestAMissingInterpreterIsNamedAsTheCause(t *testing.T) {
	cfg := config(t, "")
	cfg.Command = []string{filepath.Join(t.TempDir(), "script")}
	// A child writes it: a descriptor of ours could be held by another test's fork.
	must(t, exec.Command("sh", "-c", `printf '#!/bin/sh\r\n' >"$0"; chmod +x "$0"`, cfg.Command[0]).Run())
	_, err := supervisor.Start(t.Context(), cfg)
	if outcome.ExitStatus(err) != outcome.ExitNotFound || !strings.Contains(err.Error(), "CRLF") {
		t.Errorf("Start: %v", err)
	}
}
