package agents

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// Meter says how the agents of a [Setup] reach the run's model meter.
//
// Variables and the stand-in homes redirect an agent however it is started. An address
// that outranks those, or that appears only later, is dealt with by a shim on PATH.
// Whatever passes both is found by a [Watch].
type Meter struct {
	// Address is the meter's host and port.
	Address string
	// ClaudeDirect is true if the user's environment gave Claude Code no address but the vendor's.
	ClaudeDirect bool
	// CodexRoutes maps the digest of each address in Codex's config.toml to the meter's.
	CodexRoutes map[string]string
	// GeminiRoutes has a route for each of Gemini CLI's variables. Upstream is empty for one that the user had set.
	GeminiRoutes map[string]Route
	// GeminiKey is true if Gemini CLI must be told to use its API key, which it
	// does not conclude by itself once it is given an address.
	GeminiKey bool
}

// A Route is an address of the meter, and the digest of the one that it forwards to.
type Route struct{ URL, Upstream string }

// digest stands for an upstream, which may hold a password, since a Setup is passed as an argument.
func digest(upstream string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(upstream))) }

// A Router returns the address at which the meter forwards a host's requests to upstream.
type Router func(host hook.Host, upstream string) (string, error)

// UnmeteredError says that an agent's model requests go, or would go, round the meter.
type UnmeteredError struct {
	Host  hook.Host
	Cause string
}

func (e *UnmeteredError) Error() string {
	return fmt.Sprintf("the model spend of %s cannot be metered because of %s", e.Host.Title(), e.Cause)
}

// UnmeteredAdvice follows an [UnmeteredError].
const UnmeteredAdvice = "; change that, or add --meter off to run it with no cap on its models"

// An endpoint is where a launch would send its model requests.
type endpoint struct {
	url    string
	source string // of url, for people
	// obstacle, unless empty, is why the launch cannot be sent elsewhere.
	obstacle string
	// redirect returns the launch with another url. It may write a file in dir.
	redirect func(url, dir string) (launch, error)
}

func (m *Meter) endpoint(host hook.Host, l launch) endpoint {
	switch {
	case !l.isSession(host):
		return endpoint{url: "http://" + m.Address}
	case host == hook.Claude:
		return m.claudeEndpoint(l)
	case host == hook.Codex:
		return codexEndpoint(l)
	}
	return m.geminiEndpoint(l)
}

// UseMeter sends the agents of a job to the meter at address. env is the job's
// environment before any address in it was replaced by the meter's.
func (s *Setup) UseMeter(address string, env []string, dir string, route Router) {
	if s.Meter != nil && s.Meter.Address == address { // an enclosing run's
		return
	}
	job := launch{env: env, dir: dir}
	s.Meter = &Meter{Address: address, ClaudeDirect: isClaudeDefault(job.getenv(claudeAddress)), CodexRoutes: routeCodex(s.CodexHome, route)}
	s.Shims = job.onItsPath(hook.Claude, hook.Codex, hook.Gemini)
	s.Meter.routeGemini(job, route)
	// The shim asks for this route again. Given now, it is one that the user chose, and not the job.
	if e := s.Meter.claudeEndpoint(job); e.obstacle == "" {
		_, _ = route(hook.Claude, e.url) // if it has none, the shim says why
	}
}

// DropHook makes this a setup for the meter alone, unless an enclosing run has installed the hook.
func (s *Setup) DropHook(env []string) {
	outer := setupAround(launch{env: env}.getenv(codexHomeVariable))
	if outer == nil || outer.NoHook {
		s.NoHook = true
		delete(s.CodexConfig, "features.hooks")
	}
}

// meterVariables is the meter's part of [Setup.Variables].
func (s *Setup) meterVariables() (variables []string) {
	if s.Meter == nil {
		return nil
	}
	for name, route := range s.Meter.GeminiRoutes {
		variables = append(variables, name+"="+route.URL)
	}
	return variables
}

func (m *Meter) serves(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Scheme == "http" && u.Host == m.Address
}

// Obstacle returns an [*UnmeteredError] if the host, started as p, cannot be sent to the meter.
func (m *Meter) Obstacle(host hook.Host, p procgroup.Program) error {
	if cause := m.endpoint(host, launchOf(p)).obstacle; cause != "" {
		return &UnmeteredError{host, cause}
	}
	return nil
}

// check returns an [*UnmeteredError] unless the host, running as p, uses the meter.
func (m *Meter) check(host hook.Host, p procgroup.Program) error {
	e := m.endpoint(host, launchOf(p))
	switch {
	case e.obstacle != "":
		return &UnmeteredError{host, e.obstacle}
	case !m.serves(e.url):
		return &UnmeteredError{host, fmt.Sprintf("%s, which only a start as plain '%s' through the run's PATH can override", e.source, host)}
	}
	return nil
}

// checkHook is check for the environment that a host has given its hook. Claude Code
// puts all its settings there, also those from places that deadbolt does not read.
func (m *Meter) checkHook(host hook.Host, env []string) error {
	if m == nil || host != hook.Claude {
		return nil
	}
	l := launch{env: env}
	at := slices.IndexFunc(claudeProviders, func(name string) bool { return isOn(l.getenv(name)) })
	switch address := l.getenv(claudeAddress); {
	case at >= 0:
		return &UnmeteredError{host, "settings that set " + claudeProviders[at]}
	case address != "" && !m.serves(address):
		return &UnmeteredError{host, "settings that set " + claudeAddress}
	}
	return nil
}

// LeftMeter reports whether the environment of a host's hook shows that the host has
// stopped using its run's meter, as after a change to its settings.
func LeftMeter(host hook.Host, env []string) bool {
	if host != hook.Claude {
		return false
	}
	s := setupAround(launch{env: env}.getenv(codexHomeVariable))
	return s != nil && s.Meter.checkHook(host, env) != nil
}

// redirect returns a start of a host's own program, changed as little as it takes to use the meter.
func (s *Setup) redirect(host hook.Host, p procgroup.Program, route Router) (procgroup.Program, error) {
	l := launchOf(p)
	e := s.Meter.endpoint(host, l)
	if e.obstacle != "" {
		return p, &UnmeteredError{host, e.obstacle}
	}
	if s.Meter.serves(e.url) {
		return p, nil
	}
	var changed launch
	address, err := route(host, e.url)
	if err == nil {
		changed, err = e.redirect(address, filepath.Join(s.Home(hook.Codex), "tmp")) // which even a confined job can write
	}
	if err != nil {
		return p, &UnmeteredError{host, fmt.Sprintf("%s (%v)", e.source, err)}
	}
	p.Args, p.Env = slices.Concat(p.Args[:1], changed.args, p.Args[1+len(l.args):]), changed.env
	return p, nil
}

// withVariable returns the launch with a variable set.
func (l launch) withVariable(name, value string) launch {
	l.env = slices.DeleteFunc(slices.Clone(l.env), func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	l.env = append(l.env, name+"="+value)
	return l
}

// firstText returns the text that the first of the sources to have one gives a setting, and cites it.
func firstText(ranked []settings, path string) (text, source string) {
	for _, s := range ranked {
		if text, ok := s.get(path).(string); ok {
			return text, s.cite(path)
		}
	}
	return "", ""
}
