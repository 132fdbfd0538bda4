package agents

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// codexHookKey is how Codex names the first PreToolUse hook given by flag.
const codexHookKey = "/<session-flags>/config.toml:pre_tool_use:0:0"

const codexTimeout = int(hook.HostTimeout / time.Second)

// codex passes the hook by -c. Codex skips a hook that it does not trust, so
// ours comes with its own hash; the user's hooks keep the trust that they have.
func (in *installer) codex() error {
	if flag := in.flag("--remote", "--cloud"); flag != "" {
		return in.off("the flag %s", flag)
	}
	if command := in.command("agents", "cloud", "queue", "remote-control"); command != "" {
		return in.off("the command %s, whose work is done outside the run,", command)
	}
	for _, feature := range in.values("--disable") {
		if isHooksFeature(feature) {
			return in.off("--disable %s", feature)
		}
	}
	overrides := slices.Concat(in.values("-c"), in.values("--config"))
	for _, arg := range in.flags() {
		if joined, ok := strings.CutPrefix(arg, "-c"); ok {
			overrides = append(overrides, joined)
		}
	}
	for _, override := range overrides {
		if key, value, ok := strings.Cut(override, "="); ok && displacesHook(key, value) {
			return in.off("-c %s", strings.TrimSpace(key))
		}
	}

	ours := codexHook{Key: codexHookKey, Command: in.host.Command(in.Binary)}
	ours.Hash = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(compact(object{
		"event_name": "pre_tool_use",
		"matcher":    "*",
		"hooks":      []object{{"type": "command", "command": ours.Command, "timeout": codexTimeout, "onFailure": "block", "async": false}},
	}))))
	if err := in.confirmCodex(ours); err != nil {
		return err
	}
	in.plan.Ungated = "hosted tools and input to a running shell"
	asksForSearch := in.flag("--search") != "" ||
		slices.ContainsFunc(overrides, func(o string) bool { return strings.Contains(o, "web_search") })
	if !asksForSearch && in.Limited != nil && in.Limited() {
		in.added = append(in.added, "-c", `web_search="disabled"`)
		in.plan.Ungated += "; web search is off unless you add --search"
	}
	return nil
}

func (in *installer) codexFlags(ours codexHook) []string {
	flags := []string{
		"--enable", "hooks",
		// A JSON string is also a TOML string.
		"-c", fmt.Sprintf(`hooks.PreToolUse=[{matcher="*",hooks=[{type="command",command=%s,timeout=%d,onFailure="block"}]}]`,
			compact(ours.Command), codexTimeout),
		"-c", fmt.Sprintf(`hooks.state={%s={enabled=true,trusted_hash=%s}}`, compact(ours.Key), compact(ours.Hash)),
	}
	if in.flag("--no-daemon") == "" {
		// Otherwise an interactive session does its work in a shared server.
		flags = append(flags, "--no-daemon")
	}
	return flags
}

func isHooksFeature(name string) bool { return name == "hooks" || name == "codex_hooks" }

// displacesHook reports whether a -c override replaces one of ours.
func displacesHook(key, value string) bool {
	table, rest, _ := strings.Cut(strings.NewReplacer(" ", "", "\t", "", `"`, "", "'", "").Replace(key), ".")
	member, _, _ := strings.Cut(rest, ".")
	switch table {
	case "hooks":
		return member == "" || member == "PreToolUse" || member == "state"
	case "features":
		return member == "" || isHooksFeature(member) && strings.TrimSpace(value) != "true"
	}
	return false
}
