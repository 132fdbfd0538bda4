package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// NoHooks is the [Config.Hooks] that installs nothing.
const NoHooks hook.Host = "none"

// agent returns the coding agent that the command is known to be, or "".
func (c *Config) agent() (hook.Host, error) {
	switch c.Hooks {
	case "":
		if len(c.Command) == 0 {
			return "", nil
		}
		return agents.Named(c.Command[0]), nil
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

// planHooks decides whether the job's coding agents get the hook, and whether they must
// call it. With no policy they get it only if the command line speaks of one, so that
// other jobs keep their environment.
func (c *Config) planHooks(ctx context.Context, p *protocol.Plan) (err error) {
	if c.Hooks == NoHooks {
		return nil
	}
	limited := p.Enclosing != "" || c.mayHavePolicy(ctx)
	p.NeedHooks = limited || c.Hooks != ""
	if !p.NeedHooks && !slices.ContainsFunc(c.Command, func(word string) bool { return agents.Named(word) != "" }) {
		p.HooksSpared = true
		return nil
	}
	p.Agents, err = agents.NewSetup(p.Exec.Env, c.Dir, limited)
	if err == nil {
		p.Agents.Record = c.Policy.Record || p.Enclosing != "" && parentRecords(ctx)
	}
	host, _ := c.agent() // Validate has seen to the error
	if err != nil || host == "" {
		return err
	}
	// The supervisor would stop this agent on sight. Refusing it now costs no run.
	err = agents.Check(host, procgroup.Program{Args: c.Command, Env: p.Exec.Env, Dir: c.Dir})
	switch {
	case err != nil && p.NeedHooks:
		return fmt.Errorf("%w%s", err, protocol.UngatedAdvice)
	case err != nil && c.Notice != nil:
		c.Notice("no tool call is gated: " + err.Error())
	}
	return nil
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

// parentRecords reports whether the enclosing run keeps its calls' outcomes, or may.
func parentRecords(ctx context.Context) bool {
	parent, _ := control.FindParentRun(ctx, admission.Paths{})
	if parent == nil {
		return true
	}
	client := parent.Client()
	defer client.Close()
	standing, err := client.Standing(ctx, parent.ID)
	return err != nil || standing.Recorded
}
