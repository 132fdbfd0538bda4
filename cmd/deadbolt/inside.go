package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

// allowedInside lists the commands that a process of a run may use on that run's
// store. Every other command is forbidden there, and so is a new one. That
// includes deny, whose reason an agent reads as its operator's words, and prune.
var allowedInside = []string{
	// These ask the gate, or start something that the run's limits bind.
	"admit", "hook", "run", "mcp-proxy", "contain",
	// These only take authority away.
	"spend", "kill", "halt", "pause", "clip", "action require", "action revoke", "credential revoke", "supervisor revoke",
	// These only read.
	"ps", "status", "wait", "logs", "report", "show", "events", "export", "incident", "verify", "explain", "pending", "doctor",
	"credential list", "supervisor list",
	// These use no store, or one of their own.
	"action", "action inspect", "credential", "supervisor", "hook config", "tools", "drill", "manual", "version",
	// Its store is named by its config, so it makes this check itself.
	"mcp-bundle",
}

func isAllowedInside(cmd *cobra.Command) bool {
	if cmd.Name() == "pending" && switchedOn(cmd, "watch") { // which answers
		return false
	}
	return slices.Contains(allowedInside, strings.TrimPrefix(cmd.CommandPath(), "deadbolt ")) && !switchedOn(cmd, liftFlag)
}

// refuseInside keeps a run from acting as its own operator. Any doubt about
// being inside a run counts as being inside.
func refuseInside(cmd *cobra.Command) error {
	if isAllowedInside(cmd) {
		return nil
	}
	store, err := namedStore()
	if err != nil {
		return err
	}
	run, err := control.FindParentRun(cmd.Context(), store)
	if err == nil && run == nil {
		return nil
	}
	if err == nil {
		err = fmt.Errorf("this process is inside run %s", run.ID)
	}
	return &admission.Error{
		Code:    sidecar.CodeForbidden,
		Message: fmt.Sprintf("'%s' widens authority, and %v; an operator must run it from outside", cmd.CommandPath(), err),
	}
}
