// Package mcpbundle is what runs inside the MCP bundle and the editor plugins.
//
// With an operator's config, [Prepare] sets up its run for the proxy. Without
// one, [ServeSetup] explains how to write it. The sub-package pack builds the
// bundle.
package mcpbundle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

// ConfigPath returns the config that the command's argument names, or else the
// one in DEADBOLT_OPERATOR_CONFIG. It is empty only if neither was given: hosts
// pass an empty setting on as its placeholder.
func ConfigPath(argument string) string {
	for _, path := range []string{argument, os.Getenv("DEADBOLT_OPERATOR_CONFIG")} {
		if path != "" && path != "${user_config.operator_config}" && path != "${DEADBOLT_OPERATOR_CONFIG}" {
			return path
		}
	}
	return ""
}

// Prepare makes the config's run if it is missing, applies the policy, and
// returns what the proxy should start. It never approves, resumes, renews or
// revives: a run that is not active is an error. A leaseTTL of zero is the default.
func (c *Config) Prepare(ctx context.Context, leaseTTL time.Duration) (supervisor.Config, error) {
	run := supervisor.Config{
		Command: append([]string{c.Command}, c.Args...),
		Env:     slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "DEADBOLT_") }),
		Store:   admission.Paths{DB: c.Database, Events: c.Events},
		ID:      c.Agent,
		Attach:  true,
	}
	if err := checkInstallation(); err != nil {
		return run, err
	}
	if enclosure, err := control.EnclosingOn(run.Store); err != nil {
		return run, err
	} else if enclosure != nil {
		return run, fmt.Errorf("this is inside run %s, which may not set policy on its own store; use another database, or mcp-proxy", enclosure.Run)
	}
	gate, err := admission.Open(ctx, admission.Options{Paths: run.Store, TTL: leaseTTL})
	if err != nil {
		return run, err
	}
	return run, errors.Join(c.establish(ctx, gate), gate.Close())
}

func (c *Config) establish(ctx context.Context, gate *admission.Gate) error {
	lease := admission.Lease{Deadline: time.Unix(c.Deadline, 0), Activity: c.RenewalMode == "activity"}
	run, err := gate.Ensure(ctx, c.Agent, lease)
	if err != nil {
		return err
	}
	if !run.Deadline.Equal(lease.Deadline) || run.Parent != "" || (run.SupervisionRoot == "") != lease.Activity {
		return fmt.Errorf("run %s exists with another deadline or renewal mode, and those never change; give a new agent", c.Agent)
	}
	if run.Live() {
		if err := gate.SetPolicy(ctx, c.Agent, c.policy); err != nil {
			return err
		}
	}
	switch run.State {
	case admission.StateActive:
		return nil
	case admission.StatePaused:
		return fmt.Errorf("run %s is paused; 'deadbolt resume %[1]s' on its store lets it start", c.Agent)
	}
	return fmt.Errorf("run %s has ended (%s), and is never revived; give a new agent", c.Agent, run.Reason)
}
