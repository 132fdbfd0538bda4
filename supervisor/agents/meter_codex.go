package agents

import (
	"cmp"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

const (
	codexAddress = "openai_base_url"
	// codexDefault also stands for the address of a login, which the meter tells by its header.
	codexDefault = "https://api.openai.com/v1"
)

func parseTOML(source, text string) settings {
	var values object
	if toml.Unmarshal([]byte(strings.TrimPrefix(text, "\ufeff")), &values) != nil {
		return settings{source: source, unknown: "it is not valid TOML"}
	}
	return settings{source: source, values: values}
}

func readTOML(elem ...string) settings {
	path := filepath.Join(elem...)
	return parseTOML(path, readSmall(path))
}

// routeCodex gives a route to each address of the user's config.toml. One that
// gets none is refused if Codex comes to use it.
func routeCodex(home string, route Router) map[string]string {
	config := readTOML(home, codexConfig)
	upstreams := []string{builtInAddress(config)}
	providers, _ := config.get("model_providers").(object)
	for _, id := range slices.Sorted(maps.Keys(providers)) {
		if address, ok := (settings{values: providers[id]}).get("base_url").(string); ok {
			upstreams = append(upstreams, address)
		}
	}
	routes := map[string]string{}
	for _, upstream := range upstreams {
		if address, err := route(hook.Codex, upstream); err == nil {
			routes[digest(upstream)] = address
		}
	}
	return routes
}

// KeyOrigins returns the variables that hold the keys of the user's own providers for Codex, each with its servers.
func KeyOrigins(env []string, dir string) map[string][]string {
	config := readTOML(launch{env: env, dir: dir}.home(codexHomeVariable, ".codex"), codexConfig)
	if outer := setupAround(launch{env: env}.getenv(codexHomeVariable)); outer != nil {
		config = readTOML(outer.CodexHome, codexConfig)
	}
	providers, _ := config.get("model_providers").(object)
	origins := map[string][]string{}
	for _, values := range providers {
		provider := settings{values: values}
		name, _ := provider.get("env_key").(string)
		address, _ := provider.get("base_url").(string)
		if u, err := url.Parse(address); err == nil && u.Host != "" && name != "" {
			origins[name] = append(origins[name], u.Scheme+"://"+u.Host)
		}
	}
	return origins
}

// builtInAddress returns the address that the user's config.toml gives Codex's own provider.
func builtInAddress(config settings) string {
	address, _ := firstText([]settings{config, readTOML("/etc/codex", codexConfig)}, codexAddress)
	return cmp.Or(address, codexDefault)
}

// applyToCodex returns the text of a config.toml with its providers sent to the
// meter, and overrides with the built-in one added.
func (m *Meter) applyToCodex(text string, overrides map[string]string) (string, map[string]string) {
	if m == nil {
		return text, overrides
	}
	builtIn := builtInAddress(parseTOML("", text))
	if address := m.CodexRoutes[digest(builtIn)]; address != "" {
		overrides = maps.Clone(overrides)
		overrides[codexAddress] = compact(address)
	}
	quotedURL := regexp.MustCompile(`["']https?://[^"']*["']`)
	reroute := func(quoted string) string {
		if address := m.CodexRoutes[digest(quoted[1:len(quoted)-1])]; address != "" {
			return compact(address)
		}
		return quoted
	}
	var changed strings.Builder
	for table, line := range tomlLines(strings.TrimPrefix(text, "\ufeff")) {
		key, _ := tomlPair(table, line)
		routed := quotedURL.ReplaceAllStringFunc(line, reroute)
		if routed != line && strings.HasPrefix(key, "model_providers") {
			line = hiddenMark + strings.TrimSuffix(line, "\n") + "\n" + strings.TrimRight(routed, "\r\n") + addedMark + "\n"
		}
		changed.WriteString(line)
	}
	return changed.String(), overrides
}

// codexSettings returns the layers that can choose a provider, the strongest first.
func codexSettings(l launch) (ranked []settings) {
	for _, override := range slices.Backward(codexOverrides(l)) {
		key, value, _ := strings.Cut(override, "=")
		layer := parseTOML("-c", override)
		if layer.unknown != "" { // Codex then takes the value for a string
			layer = parseTOML("-c", key+"="+compact(strings.TrimSpace(value)))
		}
		ranked = append(ranked, layer)
	}
	home := l.home(codexHomeVariable, ".codex")
	for _, profile := range l.values("-p", "--profile") {
		ranked = append(ranked, readTOML(home, profile+"."+codexConfig))
	}
	if l.flag("--ignore-user-config") == "" {
		ranked = append(ranked, readTOML(home, codexConfig))
	}
	return append(ranked, readTOML("/etc/codex", codexConfig))
}

// codexOverrides returns the values of -c in order, however each is spelt.
func codexOverrides(l launch) (overrides []string) {
	for i, arg := range l.args {
		switch {
		case arg == "-c" || arg == "--config":
			overrides = append(overrides, l.args[i+1:min(i+2, len(l.args))]...)
		case strings.HasPrefix(arg, "--config="):
			overrides = append(overrides, strings.TrimPrefix(arg, "--config="))
		case strings.HasPrefix(arg, "-c"):
			overrides = append(overrides, strings.TrimPrefix(arg[2:], "="))
		}
	}
	return overrides
}

func codexEndpoint(l launch) endpoint {
	if flag := l.flag("--oss", "--remote", "--cloud"); flag != "" {
		return endpoint{obstacle: "the flag " + flag}
	}
	managed := []settings{readTOML("/etc/codex/requirements.toml"), readTOML("/etc/codex/managed_config.toml")}
	ranked := slices.Concat(managed, codexSettings(l))
	for _, layer := range ranked {
		if layer.unknown != "" {
			return endpoint{obstacle: layer.firstOn()}
		}
	}
	key := codexAddress
	provider, chosen := firstText(ranked, "model_provider")
	if provider != "" && provider != "openai" {
		key = "model_providers." + provider + ".base_url"
		if name, _ := firstText(ranked, "model_providers."+provider+".name"); name == "" || strings.Contains(provider, "bedrock") {
			return endpoint{obstacle: "the provider " + provider + " (" + chosen + ")"}
		}
	}
	if _, source := firstText(managed, key); source != "" {
		return endpoint{obstacle: "the managed setting " + source}
	}
	address, source := firstText(ranked, key)
	return endpoint{
		url: cmp.Or(address, codexDefault), source: cmp.Or(source, "a configuration without "+key),
		redirect: func(url, _ string) (launch, error) {
			l.args = append(slices.Clip(l.args), "-c", key+"="+compact(url))
			return l, nil
		},
	}
}
