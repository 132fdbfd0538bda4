package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook/install"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

// installHooks puts the hook into a coding agent's launch, and returns the line
// that says what is gated. choice is a host, "none", or "" to go by the command.
func installHooks(cmd *cobra.Command, cfg *supervisor.Config, choice string) (notice string, err error) {
	host := install.Detect(cfg.Command)
	switch hook.Host(choice) {
	case "none":
		return "", nil
	case "":
		if host == "" {
			return "", nil
		}
	case hook.Claude, hook.Codex, hook.Gemini:
		host = hook.Host(choice)
	case hook.Cursor:
		return "", usagef("--hooks cursor: Cursor takes no hook for one launch; 'deadbolt hook config cursor' prints a permanent one")
	default:
		return "", usagef("--hooks %q: want claude, codex, gemini or none", choice)
	}

	launch, err := describeLaunch(cfg)
	if err != nil {
		return "", err
	}
	launch.Ask = asker(cmd.Context(), cfg)
	launch.Limited = func() bool { return mayHavePolicy(cmd, cfg) }
	plan, err := install.Install(host, launch)
	if start, ok := errors.AsType[*install.StartError](err); ok {
		return "", exitError{supervisor.ExitStatus(start.Err), start.Err}
	}
	if errors.As(err, new(*install.OffError)) {
		if choice == "" && !mayHavePolicy(cmd, cfg) {
			return fmt.Sprintf("no tool call is gated: %v", err), nil
		}
		return "", fmt.Errorf("%w that gates its tools; change that, or add --hooks none to run it ungated", err)
	}
	if err != nil {
		return "", fmt.Errorf("install the hook for %s: %w", host.Title(), err)
	}

	cfg.Command, cfg.SetEnv = plan.Command, append(cfg.SetEnv, plan.SetEnv...)
	if plan.Scratch != "" {
		cfg.Scratch = append(cfg.Scratch, plan.Scratch)
	}
	if plan.SaveTo != "" {
		cfg.Finally = []string{launch.Binary, "hook", "save-back", plan.Scratch, plan.SaveTo}
	}
	notice = "every tool call of " + host.Title() + " is gated"
	if plan.Ungated != "" {
		notice += ", except " + plan.Ungated
	}
	return notice, nil
}

// mayHavePolicy reports whether the run limits calls, or may inherit limits.
func mayHavePolicy(cmd *cobra.Command, cfg *supervisor.Config) bool {
	if _, nested := control.EnclosingSocket(); nested || !cfg.Policy.IsZero() {
		return true
	}
	if cfg.ID == "" {
		return false
	}
	gate, err := openGate(cmd)
	if err != nil {
		return true
	}
	defer gate.Close()
	adopted, err := gate.Run(cmd.Context(), cfg.ID)
	if err != nil {
		return !errors.Is(err, admission.ErrNotFound)
	}
	return adopted.Parent != "" || !adopted.Policy.IsZero()
}

func describeLaunch(cfg *supervisor.Config) (launch install.Launch, err error) {
	launch = install.Launch{Command: cfg.Command, Env: cfg.Environ(), Dir: cfg.Dir}
	account, err := cfg.Account()
	if err != nil {
		return launch, err
	}
	if account != nil {
		uid, uidErr := strconv.Atoi(account.Uid)
		gid, gidErr := strconv.Atoi(account.Gid)
		if err := errors.Join(uidErr, gidErr); err != nil {
			return launch, err
		}
		launch.Owner = &install.Owner{UID: uid, GID: gid}
	} else if account, err = user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
		launch.Home = account.HomeDir // where an agent without HOME looks
	}
	launch.Binary, err = hookBinary()
	return launch, err
}

// hookBinary returns the path by which a host should call this program. It
// prefers the one on PATH, which a package manager keeps across upgrades.
func hookBinary() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find the deadbolt binary: %w", err)
	}
	if link, err := exec.LookPath("deadbolt"); err == nil {
		if target, _ := filepath.EvalSymlinks(link); target == self {
			return link, nil
		}
	}
	return self, nil
}

// newHookSaveBack is for the supervisor, which runs it as the agent's user.
func newHookSaveBack() *cobra.Command {
	return &cobra.Command{
		Use:     "save-back STAND-IN HOME",
		Short:   "Copy what Gemini CLI saved during a run to its real home",
		Example: `  deadbolt hook save-back /tmp/deadbolt-hook-k3xq7ab2m4zd ~`,
		Hidden:  true,
		Args:    cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := install.SaveBack(args[0], args[1]); err != nil {
				return fmt.Errorf("what Gemini CLI saved stays in %s, because it could not be copied to %s: %w", args[0], args[1], err)
			}
			return nil
		},
	}
}
