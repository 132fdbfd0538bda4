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
	"github.com/deadbolt-supervisor/deadbolt/supervisor/mcpproxy"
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

// Prepare reads the config at path, makes its run if that is missing, applies the
// policy, and returns the proxy to serve. It never approves, resumes, renews or
// revives: a run that is not active is an error. A leaseTTL of zero is the default.
func Prepare(ctx context.Context, path string, leaseTTL time.Duration) (proxy mcpproxy.Config, err error) {
	c, err := ReadConfig(path)
	if err == nil {
		err = checkInstallation()
	}
	if err != nil {
		return proxy, err
	}
	proxy.Applied = c.policy
	proxy.Run = supervisor.Config{
		Command: append([]string{c.Command}, c.Args...),
		Env:     slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "DEADBOLT_") }),
		Store:   admission.Paths{DB: c.Database, Events: c.Events},
		ID:      c.Agent,
		Attach:  true,
	}
	parent, err := control.FindParentRun(ctx, proxy.Run.Store)
	if parent != nil {
		err = fmt.Errorf("this is inside run %s, which may not set policy on its own store; use another database, or mcp-proxy", parent.ID)
	}
	if err != nil {
		return proxy, err
	}
	gate, err := admission.Open(ctx, admission.Options{Paths: proxy.Run.Store, TTL: leaseTTL})
	if err != nil {
		return proxy, err
	}
	return proxy, errors.Join(c.establish(ctx, gate, leaseTTL), gate.Close())
}

func (c *Config) establish(ctx context.Context, gate *admission.Gate, leaseTTL time.Duration) error {
	lease := admission.Lease{Deadline: time.Unix(c.Deadline, 0), Activity: c.RenewalMode == "activity"}
	run, err := gate.Ensure(ctx, c.Agent, lease)
	if err != nil {
		return err
	}
	if !run.Deadline.Equal(lease.Deadline) || run.Parent != "" || (run.SupervisionRoot == "") != lease.Activity {
		return fmt.Errorf("run %s exists with another deadline or renewal mode, and those never change; give a new agent", c.Agent)
	}
	if leaseTTL != 0 && leaseTTL < run.TTL {
		return fmt.Errorf("run %s exists with a lease of %v, which cannot be shortened; give that, or a new agent", c.Agent, run.TTL)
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
