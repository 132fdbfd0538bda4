package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// NoHooks is the [Config.Hooks] that installs nothing.
const NoHooks hook.Host = "none"

// agent returns the coding agent whose hook is to be installed, or "".
func (c *Config) agent() (hook.Host, error) {
	switch c.Hooks {
	case "":
		return agents.Detect(c.Command), nil
	case NoHooks:
		return "", nil
	case hook.Claude, hook.Codex, hook.Gemini:
		return c.Hooks, nil
	case hook.Cursor:
		return "", errors.New("--hooks cursor: Cursor takes no hook for one launch; 'deadbolt hook config cursor' prints a permanent one")
	}
	return "", fmt.Errorf("--hooks %q: want claude, codex, gemini or none", c.Hooks)
}

// checkAgent refuses an unknown agent, and a limit on a tool that the agent lacks.
func (c *Config) checkAgent() error {
	host, err := c.agent()
	if host == "" {
		return err
	}
	return agents.CheckPolicy(host, c.Policy, strings.Fields(c.Tool)...)
}

// installHook puts the hook into p's command, if that is a coding agent, and
// returns the line that says what is gated.
func (c *Config) installHook(ctx context.Context, p *protocol.Plan) (notice string, err error) {
	host, err := c.agent()
	if host == "" {
		return "", err
	}
	launch := agents.Launch{Command: c.Command, Env: p.Exec.Env, Dir: c.Dir, Owner: p.Exec.User, Ask: agents.AskThrough(c.checkStarter(ctx))}
	launch.Limited = func() bool { return c.mayHavePolicy(ctx) }
	launch.Binary, err = agents.Binary()
	if err != nil {
		return "", err
	}

	plan, err := agents.Install(host, launch)
	start, ok := errors.AsType[*agents.StartError](err)
	if ok {
		return "", start.Err
	}
	if errors.As(err, new(*agents.OffError)) {
		if c.Hooks == "" && !launch.Limited() {
			return fmt.Sprintf("no tool call is gated: %v", err), nil
		}
		return "", fmt.Errorf("%w that gates its tools; change that, or add --hooks none to run it ungated", err)
	}
	if err != nil {
		return "", fmt.Errorf("install the hook for %s: %w", host.Title(), err)
	}

	p.Exec.Args, p.Exec.Env = plan.Command, protocol.SetEnv(p.Exec.Env, plan.SetEnv...)
	p.Scratch, p.Finally = plan.Scratch, plan.Finally
	notice = "every tool call of " + host.Title() + " is gated"
	if plan.Ungated != "" {
		notice += ", except " + plan.Ungated
	}
	return notice, nil
}

// mayHavePolicy reports whether the run limits calls, or may inherit limits.
func (c *Config) mayHavePolicy(ctx context.Context) bool {
	if parent, err := control.FindParentRun(ctx, admission.Paths{}); parent != nil || err != nil || !c.Policy.IsZero() {
		return true
	}
	if c.ID == "" {
		return false
	}
	gate, err := admission.Open(ctx, admission.Options{Paths: c.Store})
	if err != nil {
		return true
	}
	defer gate.Close()
	adopted, err := gate.Run(ctx, c.ID)
	if err != nil {
		return !errors.Is(err, admission.ErrNotFound)
	}
	return adopted.Parent != "" || !adopted.Policy.IsZero()
}

// checkStarter starts a check of the agent as a short run of its own, so that it
// has the job's user and is contained, halted and recorded like any other.
func (c *Config) checkStarter(ctx context.Context) agents.Starter {
	return func(command []string, streams [3]*os.File, deadline time.Time) (func(time.Duration) (string, error), error) {
		check, err := Start(ctx, Config{
			Name: "hook-check", Command: command, Deadline: deadline, Hooks: NoHooks,
			Dir: c.Dir, Env: c.Env, ClearEnv: c.ClearEnv, SetEnv: c.SetEnv, User: c.User,
			Store: c.Store, Labels: c.Labels, Containment: c.Containment,
			Stdin: streams[0], Stdout: streams[1], Stderr: streams[2],
		})
		return func(linger time.Duration) (string, error) {
			defer time.AfterFunc(linger, func() { check.Stop(outcome.Killed) }).Stop()
			report, err := check.Wait()
			if report.Reason == outcome.Completed || report.Reason == outcome.Killed {
				return "", err
			}
			return string(report.Reason), err
		}, err
	}
}
