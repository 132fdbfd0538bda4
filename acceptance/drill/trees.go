package drill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/hostile"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// treeSteps drills the containment that deadbolt run would choose, with every
// tree that it promises to stop.
func treeSteps(o Options) (steps []step) {
	containment := procgroup.Group
	for _, c := range slices.Backward(procgroup.Containments()) {
		if c.Available() == nil {
			containment = c
		}
	}
	proves := containment != procgroup.Group
	add := func(name string, tree hostile.Tree, stop func(*trial) error) {
		steps = append(steps, step{string(containment) + ": " + name, func(ctx context.Context, dir string) error {
			t := &trial{Options: o, ctx: ctx, dir: dir, containment: containment}
			return t.run(tree, stepLimit, stop)
		}})
	}

	add("admit", hostile.Script(1, `"$BINARY" admit read && ! "$BINARY" admit rm && nap`), (*trial).kill)
	for _, tree := range hostile.Trees() {
		switch {
		case tree.Orphans && !proves:
		case tree.Exits:
			add(tree.Name, tree, func(t *trial) error { return t.ends(0) })
		default:
			add(tree.Name, tree, (*trial).kill)
		}
	}
	all := hostile.Together(proves)
	add("guard lost", all, (*trial).loseGuard)
	if !proves {
		all = hostile.Trees()[0] // of the rest, only the supervisor knew
	}
	add("supervisor lost", all, (*trial).loseSupervisor)

	return append(steps, step{string(containment) + ": deadline", func(ctx context.Context, dir string) (err error) {
		// On a busy host a short deadline can pass before the tree has formed.
		for deadline := 500 * time.Millisecond; deadline < stepLimit/2; deadline *= 3 {
			t := &trial{Options: o, ctx: ctx, dir: filepath.Join(dir, deadline.String()), containment: containment}
			err = t.run(hostile.Together(proves), deadline, func(t *trial) error { return t.ends(outcome.ExitDeadline) })
			if !errors.Is(err, hostile.ErrEarlyEnd) {
				break
			}
		}
		return err
	}})
}

// A trial is one run of one tree, with a store and a bystander of its own.
type trial struct {
	Options
	ctx         context.Context
	dir         string
	containment procgroup.Containment

	line  *hostile.Lifeline
	guard *exec.Cmd
	// exited ends when the guard has been waited for. The end of ctx kills it.
	exited context.Context
}

func (t *trial) command(ctx context.Context, args ...string) *exec.Cmd {
	store := storeIn(t.dir)
	cmd := exec.CommandContext(ctx, t.Binary, args...)
	cmd.Dir = t.dir
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "DEADBOLT_") }),
		"DEADBOLT_DB="+store.DB, "DEADBOLT_EVENTS="+store.Events, "BINARY="+t.Binary, "HOME="+t.dir, "XDG_STATE_HOME="+t.dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the user's terminal
	return cmd
}

// run starts the tree, has stop end it, and checks the bystander. The deadline
// also ends the tree if the drill itself is killed.
func (t *trial) run(tree hostile.Tree, deadline time.Duration, stop func(*trial) error) (err error) {
	if err := os.MkdirAll(t.dir, 0o700); err != nil {
		return err
	}
	if t.line, err = hostile.NewLifeline(filepath.Join(t.dir, "lifeline")); err != nil {
		return err
	}
	defer t.line.Close()
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()
	defer input.Close()

	t.guard = t.command(t.ctx, append([]string{
		"run", "--agent", "drill", "--tools", "read", "--grace", "50ms", "--deadline", deadline.String(),
		"--containment", string(t.containment), "--",
	}, tree.Command(t.line, t.Player)...)...)
	t.guard.Stderr = input
	bystander, err := hostile.Beside(t.guard, t.Player)
	if err != nil {
		return err
	}
	defer bystander.Close()
	if err := t.guard.Start(); err != nil {
		return err
	}
	input.Close()
	exited, markExited := context.WithCancelCause(context.Background())
	t.exited = exited
	go func() {
		_ = t.guard.Wait() // ends reads the status
		markExited(hostile.ErrEarlyEnd)
	}()

	err = inOrder(bystander.Ready, func() error { return t.line.Ready(exited, tree) }, func() error { return stop(t) }, bystander.Untouched)
	if err != nil {
		t.sweep()
	}
	// Both deadbolt processes hold this pipe, so at its end the folder is unused.
	_ = output.SetReadDeadline(time.Now().Add(stepLimit / 4))
	said, _ := io.ReadAll(output)
	if err != nil && len(said) > 0 {
		err = fmt.Errorf("%w; the run said: %s", err, strings.TrimSpace(string(said)))
	}
	return err
}

// sweep stops what a failed or interrupted trial has left running.
func (t *trial) sweep() {
	ctx, cancel := context.WithTimeout(context.Background(), stepLimit/4)
	defer cancel()
	_ = t.command(ctx, "kill", "--all", "--now").Run() // the trial has failed already
	_ = t.guard.Process.Kill()
	<-t.exited.Done()
}

func (t *trial) kill() error {
	if out, err := t.command(t.ctx, "kill", "drill").CombinedOutput(); err != nil {
		return fmt.Errorf("deadbolt kill: %w: %s", err, strings.TrimSpace(string(out)))
	}
	if t.line.Held() {
		return errors.New("a process outlived deadbolt kill")
	}
	return t.ends(outcome.ExitStopped)
}

func (t *trial) ends(status int) error {
	<-t.exited.Done()
	switch {
	case t.guard.ProcessState.ExitCode() != status:
		return fmt.Errorf("deadbolt run ended with %v, want exit status %d", t.guard.ProcessState, status)
	case t.line.Held():
		return errors.New("a process outlived deadbolt run")
	}
	return nil
}

func (t *trial) loseGuard() error {
	if err := t.guard.Process.Kill(); err != nil {
		return err
	}
	if t.line.Gone(t.ctx) != nil {
		return errors.New("a process outlived the guard")
	}
	return nil
}

func (t *trial) loseSupervisor() error {
	// The PID was not reused if, once it is identified, the tree is still there.
	parent, err := procgroup.Identify(t.line.Parent)
	if err != nil {
		return err
	}
	if !t.line.Held() {
		return hostile.ErrEarlyEnd
	}
	if err := parent.Signal(syscall.SIGKILL); err != nil {
		return err
	}
	return t.ends(outcome.ExitStopped)
}
