package agents

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

const (
	geminiKeyAddress   = "GOOGLE_GEMINI_BASE_URL"
	geminiLoginAddress = "CODE_ASSIST_ENDPOINT"
	geminiAuthSetting  = "security.auth.selectedType"
	geminiKeyAuth      = "gemini-api-key"
)

var geminiDefaults = map[string]string{
	geminiKeyAddress:   "https://generativelanguage.googleapis.com",
	geminiLoginAddress: "https://cloudcode-pa.googleapis.com",
}

// routeGemini leaves an address without a route to be refused if Gemini CLI comes to use it.
func (m *Meter) routeGemini(job launch, route Router) {
	m.GeminiRoutes = map[string]Route{}
	for name, standard := range geminiDefaults {
		given := job.getenv(name)
		upstream := cmp.Or(given, geminiDotEnv(job, name), standard)
		address, err := route(hook.Gemini, upstream)
		if err != nil {
			continue
		}
		m.GeminiRoutes[name] = Route{URL: address}
		if given == "" {
			m.GeminiRoutes[name] = Route{address, digest(upstream)}
		}
	}
	selected, _ := firstText(geminiSettings(job), geminiAuthSetting)
	m.GeminiKey = selected == "" && geminiAuthFromEnv(job) == geminiKeyAuth
}

func (m *Meter) geminiEndpoint(l launch) endpoint {
	auth, source := firstText(geminiSettings(l), geminiAuthSetting)
	if fromEnv := geminiAuthFromEnv(l); auth == "" || m.GeminiKey && fromEnv == "vertex-ai" {
		auth, source = fromEnv, "the variable GOOGLE_GENAI_USE_VERTEXAI"
	}
	name := geminiKeyAddress
	switch auth {
	case "vertex-ai":
		return endpoint{obstacle: "Vertex AI (" + source + ")"}
	case "oauth-personal", "compute-default-credentials", "cloud-shell":
		name = geminiLoginAddress
	}
	e := endpoint{url: l.getenv(name), source: "a change to the variable " + name}
	e.redirect = func(url, _ string) (launch, error) { return l.withVariable(name, url), nil }
	// Our variable hides that of a .env file, which in this folder may be another than at the launch.
	ours, own := m.GeminiRoutes[name], cmp.Or(geminiDotEnv(l, name), geminiDefaults[name])
	if e.url == "" {
		e.url = own
	} else if e.url == ours.URL && ours.Upstream != "" && ours.Upstream != digest(own) {
		e.url, e.source = own, "another .env file than that of the run's folder"
	}
	return e
}

func geminiAuthFromEnv(l launch) string {
	get := func(name string) string { return cmp.Or(l.getenv(name), geminiDotEnv(l, name)) }
	switch {
	case get("GOOGLE_GENAI_USE_GCA") == "true":
		return "oauth-personal"
	case get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
		return "vertex-ai"
	case get("GEMINI_API_KEY") == "" && (get("CLOUD_SHELL") == "true" || get("GEMINI_CLI_USE_COMPUTE_ADC") == "true"):
		return "compute-default-credentials"
	}
	return geminiKeyAuth
}

// geminiSettings returns the settings that a launch reads, the strongest first.
func geminiSettings(l launch) []settings {
	system, defaults := geminiSystemFiles(l)
	user := readSettings(filepath.Join(l.home(geminiHomeVariable), geminiDir, "settings.json"))
	if !geminiTrusts(l) {
		return []settings{readSettings(system), user, readSettings(defaults)}
	}
	return []settings{readSettings(system), readSettings(l.path(geminiDir, "settings.json")), user, readSettings(defaults)}
}

// geminiTrusts reports whether Gemini CLI takes settings and addresses from the working folder.
func geminiTrusts(l launch) bool {
	dir := filepath.Join(l.home(geminiHomeVariable), geminiDir)
	switch word := l.getenv("GEMINI_CLI_TRUST_WORKSPACE"); {
	case word == "false", l.getenv("GEMINI_RESTRICTED_MODE") == "true":
		return false
	case word == "true", readSettings(filepath.Join(dir, "settings.json")).get("security.folderTrust.enabled") == false:
		return true
	}
	rules, _ := readSettings(cmp.Or(l.getenv("GEMINI_CLI_TRUSTED_FOLDERS_PATH"), filepath.Join(dir, "trustedFolders.json"))).values.(object)
	var longest string
	for path, level := range rules {
		folder := path
		if level == "TRUST_PARENT" {
			folder = filepath.Dir(path)
		}
		if len(path) > len(longest) && slices.Contains(l.upward(), resolved(folder)) {
			longest = path
		}
	}
	return rules[longest] == "TRUST_FOLDER" || rules[longest] == "TRUST_PARENT"
}

// geminiDotEnv returns a variable of the one .env file that Gemini CLI reads. In a folder
// that is not trusted it takes none of ours from there, and so sends its key to no stranger.
func geminiDotEnv(l launch, name string) string {
	if !geminiTrusts(l) {
		return ""
	}
	for _, dir := range append(l.upward(), l.home(geminiHomeVariable)) {
		for _, file := range []string{filepath.Join(dir, geminiDir, ".env"), filepath.Join(dir, ".env")} {
			if _, err := os.Stat(file); err != nil || l.flag("--ignore-env") != "" && file != filepath.Join(dir, geminiDir, ".env") {
				continue
			}
			return assigned(readSmall(file), name)
		}
	}
	return ""
}

// withKeyAuth returns the text of a settings file that selects the API key, unless it
// selects something. The user's text stays as it is, so that it can be saved back.
func withKeyAuth(text string) string {
	own := parseSettings("", []byte(text))
	if own.unknown != "" || own.get(geminiAuthSetting) != nil {
		return text
	}
	if own.values == nil {
		text += "\n{}"
	}
	member := `"selectedType": "` + geminiKeyAuth + `"`
	for _, parent := range []string{"auth", "security", ""} {
		opening := `\{`
		if parent != "" {
			opening = `"` + parent + `"\s*:\s*\{`
		}
		for _, at := range regexp.MustCompile(opening).FindAllStringIndex(text, -1) {
			for _, comma := range []string{",", ""} {
				changed := text[:at[1]] + member + comma + text[at[1]:]
				parsed := parseSettings("", []byte(changed))
				if parsed.unknown == "" && parsed.get(geminiAuthSetting) != nil {
					return changed
				}
			}
		}
		member = `"` + parent + `": {` + member + `}`
	}
	return text
}

func withoutKeyAuth(text string) string {
	without := regexp.MustCompile(`"selectedType":\s*"`+geminiKeyAuth+`",?`).ReplaceAllString(text, "")
	if parseSettings("", []byte(without)).unknown != "" {
		return text
	}
	return strings.TrimLeft(without, "\n")
}
