package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestTheCommandsThatAreForbiddenInsideARun(t *testing.T) {
	var all, forbidden []string
	var visit func(*cobra.Command)
	visit = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			name := strings.TrimPrefix(cmd.CommandPath(), "deadbolt ")
			all = append(all, name)
			if cmd.RunE == nil {
				t.Errorf("%s has no RunE, so nothing checks where it is run", name)
			}
			if !isAllowedInside(cmd) {
				forbidden = append(forbidden, name)
			}
			visit(cmd)
		}
	}
	visit(newRoot())

	want := []string{
		"action approve", "approve", "console", "credential issue", "deny", "ensure", "import", "issue", "policy", "prune", "rearm",
		"register-child", "resume", "serve", "supervise", "supervisor issue",
	}
	slices.Sort(forbidden)
	if !slices.Equal(forbidden, want) {
		t.Errorf("forbidden are %q, want %q", forbidden, want)
	}
	for _, name := range allowedInside {
		if !slices.Contains(all, name) {
			t.Errorf("%s is allowed, but is no command", name)
		}
	}
}
