package agents

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	claudeAddress = "ANTHROPIC_BASE_URL"
	claudeDefault = "https://api.anthropic.com"
)

// claudeProviders are the variables under which Claude Code ignores claudeAddress.
var claudeProviders = []string{
	"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_MANTLE",
	"CLAUDE_CODE_USE_ANTHROPIC_AWS", "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "CLAUDE_CODE_USE_GATEWAY", "ANTHROPIC_UNIX_SOCKET",
}

func (m *Meter) claudeEndpoint(l launch) endpoint {
	managed, own := claudeManaged(l), claudeSettings(l)
	ranked := slices.Concat(managed, own)
	for _, name := range claudeProviders {
		if isOn(l.getenv(name)) {
			return endpoint{obstacle: "the variable " + name}
		}
		if cause := firstSet(ranked, "env."+name); cause != "" {
			return endpoint{obstacle: cause}
		}
	}
	const setting = "env." + claudeAddress
	if _, source := firstText(managed, setting); source != "" {
		return endpoint{obstacle: "the managed setting " + source}
	}
	address, source := firstText(own, setting)
	if source == "" {
		return endpoint{
			url: cmp.Or(l.getenv(claudeAddress), claudeDefault), source: "a change to the variable " + claudeAddress,
			obstacle: m.claudePolicy(l),
			redirect: func(url, _ string) (launch, error) { return l.withVariable(claudeAddress, url), nil },
		}
	}
	e := endpoint{url: cmp.Or(address, claudeDefault), source: source, redirect: l.withClaudeSetting}
	if address == "" {
		e.obstacle = m.claudePolicy(l)
	}
	// Claude Code asks before it sends a key to a project's address, and we must not answer for the user.
	inProject := slices.ContainsFunc(append(l.repositoryRoots(), l.path()), func(dir string) bool {
		return dir != l.home("HOME") && strings.Contains(source, " "+filepath.Join(dir, ".claude")+"/")
	})
	if inProject && !l.shortFlag('p') && l.flag("--print") == "" && !claudeTrusts(l) {
		e.obstacle = source + ", in a folder that it does not trust yet"
	}
	return e
}

func claudeTrusts(l launch) bool {
	projects, _ := readSettings(filepath.Join(l.home("CLAUDE_CONFIG_DIR"), ".claude.json")).get("projects").(object)
	return slices.ContainsFunc(append(l.upward(), l.repositoryRoots()...), func(dir string) bool {
		return settings{values: projects[dir]}.get("hasTrustDialogAccepted") == true
	})
}

// claudePolicy names the organisation's policy that Claude Code has fetched before, or
// returns "". It fetches that only while it is given no address but the vendor's.
func (m *Meter) claudePolicy(l launch) string {
	address := l.getenv(claudeAddress)
	if !isClaudeDefault(address) && (!m.ClaudeDirect || !m.serves(address)) {
		return ""
	}
	const cause = "an organisation's server-side policy (%s), which it would stop fetching"
	dir := l.home("CLAUDE_CONFIG_DIR", ".claude")
	remote, limits := readSettings(filepath.Join(dir, "remote-settings.json")), readSettings(filepath.Join(dir, "policy-limits.json"))
	if values, _ := remote.values.(object); len(values) > 0 {
		return fmt.Sprintf(cause, remote.source)
	}
	restrictions, _ := limits.get("restrictions").(object)
	for name := range restrictions {
		if limits.get("restrictions."+name+".allowed") == false {
			return fmt.Sprintf(cause, limits.source)
		}
	}
	return ""
}

func isClaudeDefault(address string) bool {
	return address == "" || strings.TrimSuffix(address, "/") == claudeDefault
}

// anchoredRule finds a permission or a sandbox path that is relative to its settings file.
const anchoredRule = `\(/[^/]|"sandbox":`

// withClaudeSetting gives the address in --settings, which outranks the files. Only the
// last such flag counts, so ours takes in what the user's says.
func (l launch) withClaudeSetting(url, dir string) (launch, error) {
	own := append([]string{"{}"}, l.values("--settings")...)
	given := settingsFlag(l, "--settings", own[len(own)-1])
	merged, ok := given.values.(object)
	if !ok {
		return l, errors.New("the value of --settings cannot be read")
	}
	env, _ := merged["env"].(object)
	if env == nil {
		env = object{}
	}
	env[claudeAddress], merged["env"] = url, env
	value := compact(merged)
	if given.source != "--settings" {
		if regexp.MustCompile(anchoredRule).MatchString(value) {
			return l, fmt.Errorf("%s has paths that are relative to it, so it cannot be copied", given.source)
		}
		// The file may hold a key, which must not be among the arguments.
		file := filepath.Join(dir, "settings-"+digest(given.source+url)+".json")
		if err := keep(file, value); err != nil {
			return l, err
		}
		value = file
	}
	if len(own) == 1 {
		l.args = append([]string{"--settings", value}, l.args...)
		return l, nil
	}
	l.args = slices.Clone(l.args)
	for i, arg := range l.args {
		if strings.HasPrefix(arg, "--settings=") {
			l.args[i] = "--settings=" + value
		} else if i > 0 && l.args[i-1] == "--settings" {
			l.args[i] = value
		}
	}
	return l, nil
}
