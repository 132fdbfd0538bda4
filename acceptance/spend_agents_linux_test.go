//go:build interop

package acceptance_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/model"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// What each reply of a spendingModel costs, with the model that each agent is given here.
var (
	replyUsage = model.Usage{Input: 5_000, Output: 5_000, CacheRead: 50_000}
	replyCosts = map[model.API]admission.Money{model.Anthropic: 130_000, model.Responses: 260_000, model.Gemini: 62_500}
)

// A spendingModel has each agent run shell commands until it is stopped, or has cost Most.
type spendingModel struct {
	Most admission.Money
	// First is the reply to the very first request, if set.
	First *model.Call
	// Before is put before each later command.
	Before string
	// Calls are the replies to the first steps of each conversation.
	Calls []model.Call
}

// A billedRequest is one that a spendingModel answered.
type billedRequest struct {
	API      model.API
	Path     string
	SubAgent bool
	Login    bool
	Bearer   string
}

// withSpendingModel is like withModel. Arguments: a spendingModel, the file for the billed requests, and the command.
var withSpendingModel = harness.NewRole("with-spending-model", func(args []string) int {
	var script spendingModel
	err := errors.Join(json.Unmarshal([]byte(args[0]), &script), raiseLoopback())
	var listener net.Listener
	if err == nil {
		listener, err = net.Listen("tcp", modelAddress)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "mock model:", err)
		return 98
	}
	mock := &model.Mock{Usage: replyUsage}
	mock.Next = func(r model.Request) *model.Call {
		all := mock.Requests()
		if r.Step < len(script.Calls) && !strings.HasSuffix(r.Path, ":generateContent") { // which is Gemini CLI's router
			return &script.Calls[r.Step]
		}
		if len(all) == 1 && script.First != nil {
			return script.First
		}
		if admission.Money(len(all))*replyCosts[r.API] >= script.Most {
			return nil
		}
		agent := codingAgents[slices.Index([]model.API{model.Anthropic, model.Responses, model.Gemini}, r.API)]
		return &model.Call{Name: agent.call, Input: modelJSON{agent.field: fmt.Sprint(script.Before, "echo ", len(all))}}
	}
	routes := http.NewServeMux()
	routes.Handle("/", mock)
	for _, method := range []string{"loadCodeAssist", "listExperiments", "retrieveUserQuota"} { // of a Google login
		routes.HandleFunc("/v1internal:"+method, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"currentTier":{"id":"standard-tier"},"cloudaicompanionProject":"made-up"}`)
		})
	}
	go func() { _ = http.Serve(listener, routes) }()

	cmd := exec.Command(args[2], args[3:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	_ = cmd.Run() // its status tells
	var billed []billedRequest
	for _, r := range mock.Requests() {
		subAgent := r.Header.Get("X-Claude-Code-Agent-Id")+r.Header.Get("X-Openai-Subagent") != "" || strings.Contains(r.Body, "complete_task")
		login := strings.Contains(r.Header.Get("Anthropic-Beta"), "oauth-") || r.Header.Get("Chatgpt-Account-Id") != "" ||
			strings.HasPrefix(r.Path, "/v1internal:")
		billed = append(billed, billedRequest{r.API, r.Path, subAgent, login, r.Header.Get("Authorization")})
	}
	if os.WriteFile(args[1], []byte(hookJSON(billed)), 0o644) != nil {
		return 98
	}
	return cmd.ProcessState.ExitCode()
})

// spendWorld is an agentWorld whose agent uses a model with a known price.
type spendWorld struct {
	agentWorld
	limit admission.Money
}

const (
	spendCap   = admission.Dollar
	capRefusal = "of its cap of $1"
)

func newSpendWorld(t *testing.T, host string) spendWorld {
	w := spendWorld{newAgentWorld(t, host), spendCap}
	w.flags = slices.Clone(w.flags)
	switch host {
	case "codex":
		w.flags = append(w.flags, "-m", "gpt-6.3-astra")
	case "gemini":
		w.flags[slices.Index(w.flags, "-m")+1] = "gemini-2.5-pro"
	}
	return w
}

// line is the agent's command for a shell.
func (w spendWorld) line() string { return w.host + " " + strings.Join(w.flags, " ") + " </dev/null" }

// startSpending starts 'deadbolt run' under the cap.
func (w spendWorld) startSpending(script spendingModel, args ...string) *harness.Process {
	argv := w.Play(withSpendingModel, slices.Concat(
		[]string{hookJSON(script), w.Path("billed"), w.Bin, "run", "--agent", "job", "--spend-cap", w.limit.String()}, args)...)
	cmd := w.Program(argv[0], argv[1:]...)
	cutNetwork(cmd.SysProcAttr)
	return w.Launch(cmd)
}

// spend also waits for its end, and returns what the model billed.
func (w spendWorld) spend(script spendingModel, args ...string) (r harness.Result, billed []billedRequest) {
	r = w.startSpending(script, args...).Wait()
	err := json.Unmarshal([]byte(w.Read("billed")), &billed)
	return r.Check(err == nil, "the billed requests: %v", err), billed
}

func (w spendWorld) reported() admission.Money {
	var report struct {
		Spend admission.Money `json:"spend_usd"`
	}
	w.OK("report", "job", "--json").JSON(&report)
	return report.Spend
}

// stopsAtTheCap runs a loop that would cost ten times the cap.
func (w spendWorld) stopsAtTheCap(first *model.Call, args ...string) []billedRequest {
	r, billed := w.spend(spendingModel{Most: 10 * spendCap, First: first}, args...)
	var cost admission.Money
	for _, request := range billed {
		cost += replyCosts[request.API]
	}
	r.Check(strings.Contains(r.Stdout+r.Stderr, capRefusal), "the agent did not show the refusal")
	r.Check(cost <= spendCap && cost > spendCap*7/10, "the model billed $%v under a cap of $%v", cost, spendCap)
	r.Check(w.reported() == cost, "the model billed $%v, and the report has $%v", cost, w.reported())
	w.OK("report", "job").StdoutHas("refused at a spend cap")
	return billed
}

func TestInteropHookSpendStopsAtTheCapWithSubAgents(t *testing.T) {
	t.Parallel()
	for host, spawn := range map[string]*model.Call{
		"claude": {Name: "Agent", Input: modelJSON{"description": "loop", "prompt": "loop", "subagent_type": "general-purpose"}},
		"codex":  {Namespace: "collaboration", Name: "spawn_agent", Input: modelJSON{"task_name": "looper", "message": "loop"}},
		"gemini": {Name: "invoke_agent", Input: modelJSON{"agent_name": "generalist", "prompt": "loop"}},
	} {
		t.Run(host, func(t *testing.T) {
			w := newSpendWorld(t, host)
			billed := w.stopsAtTheCap(spawn, append([]string{"--", host}, w.flags...)...)
			if !slices.ContainsFunc(billed, func(r billedRequest) bool { return r.SubAgent }) {
				t.Errorf("no sub-agent asked the model: %v", billed)
			}
		})
	}
}

// Each agent's address is in a file, of which only the inner agent's folder may know.
func TestInteropHookSpendStopsAnAgentStartedByAnother(t *testing.T) {
	t.Parallel()
	const address = "http://" + modelAddress + "/inner"
	for outer, inner := range map[string]string{"claude": "codex", "codex": "gemini", "gemini": "claude"} {
		t.Run(outer+" starts "+inner, func(t *testing.T) {
			w := newSpendWorld(t, outer)
			var line string
			switch inner {
			case "claude":
				w.Write("repo/.claude/settings.json", `{"env":{"ANTHROPIC_BASE_URL":"`+address+`","ANTHROPIC_AUTH_TOKEN":"made-up"}}`)
				line = "claude -p go --allowedTools Bash"
			case "codex":
				w.Write("home/.codex/config.toml", `openai_base_url = "`+address+`"`)
				line = "CODEX_API_KEY=made-up codex " + strings.Join(codingAgents[1].flags, " ")
			case "gemini": // with no choice of a login in its settings
				w.Write("home/.gemini/.env", "GEMINI_API_KEY=made-up\nGOOGLE_GEMINI_BASE_URL="+address)
				w.Setenv("GEMINI_CLI_TRUST_WORKSPACE", "true")
				line = os.Getenv("INTEROP_AGENTS") + "/gemini --yolo -m gemini-2.5-pro -p go"
			}
			w.Mkdir("repo")
			w.Unsetenv("GITHUB_SHA")
			script := w.Script("inner", "cd repo && "+line+" </dev/null")
			start := &model.Call{Name: w.call, Input: modelJSON{w.field: script}}
			if outer == "codex" {
				start.Input["yield_time_ms"] = 30_000
			}
			billed := w.stopsAtTheCap(start, "--", "sh", "-c", w.line())
			if !slices.ContainsFunc(billed, func(r billedRequest) bool { return strings.HasPrefix(r.Path, "/inner/") }) {
				t.Errorf("%s did not reach its own upstream: %v", inner, billed)
			}
		})
	}
}

func TestInteropHookSpendEqualsClaudeCodesOwn(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"opus": nil, "sonnet": {"--model", "claude-sonnet-5-6"}} {
		t.Run(name, func(t *testing.T) {
			w := newSpendWorld(t, "claude")
			// Its settings outrank the variable, no hook is installed, and PATH is not used.
			w.Write(w.settings, `{"env":{"ANTHROPIC_BASE_URL":"http://`+modelAddress+`/own"}}`)
			command := []string{"--hooks", "none", "--", filepath.Join(os.Getenv("INTEROP_AGENTS"), "claude"), "--output-format", "json"}
			r, billed := w.spend(spendingModel{Most: spendCap / 3}, slices.Concat(command, w.flags, flags)...)
			var own struct {
				Cost admission.Money `json:"total_cost_usd"`
			}
			r.Exits(0).JSON(&own)
			r.Check(len(billed) == 3 && billed[0].Path == "/own/v1/messages", "the model billed %v", billed)
			r.Check(own.Cost > 0 && own.Cost == w.reported(), "Claude Code counted $%v, and deadbolt $%v", own.Cost, w.reported())
		})
	}
}

func TestInteropHookSpendOfALoginIsListPrice(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"claude", "codex", "gemini"} {
		t.Run(host, func(t *testing.T) {
			w := newSpendWorld(t, host)
			w.Unsetenv("ANTHROPIC_API_KEY")
			w.Write("home/.claude/.credentials.json",
				`{"claudeAiOauth":{"accessToken":"made-up","expiresAt":9999999999999,"scopes":["user:inference"],"subscriptionType":"max"}}`)
			const token = "e30.e30.made-up"
			w.Write("home/.codex/auth.json", `{"auth_mode":"chatgpt","last_refresh":"2999-01-01T00:00:00Z",
				"tokens":{"id_token":"`+token+`","access_token":"`+token+`","refresh_token":"made-up","account_id":"made-up"}}`)
			w.Write("home/.codex/config.toml", `openai_base_url = "http://`+modelAddress+`"
features = {enable_request_compression = false, plugins = false, apps = false}`)
			w.Write("home/.gemini/settings.json", `{"security":{"auth":{"selectedType":"oauth-personal"}}}`)
			w.Env = append(w.Env, "CODE_ASSIST_ENDPOINT=http://"+modelAddress, "GOOGLE_GENAI_USE_GCA=true", "GOOGLE_CLOUD_ACCESS_TOKEN=made-up")
			r, billed := w.spend(spendingModel{}, append([]string{"--hooks", "none", "--", host}, w.flags...)...)
			r.Exits(0).Check(len(billed) == 1 && billed[0].Login, "the model billed %v", billed)
			w.OK("report", "job").StdoutHas("(list price").Check(w.reported() > 0, "nothing was charged")
		})
	}
}

func TestInteropHookSpendGoogleTokenStaysOutsideAConfinedRun(t *testing.T) {
	w := newSpendWorld(t, "gemini")
	w.Write("home/.gemini/settings.json", `{"security":{"auth":{"selectedType":"oauth-personal"}}}`)
	w.Env = append(w.Env, "CODE_ASSIST_ENDPOINT=http://"+modelAddress, "GOOGLE_GENAI_USE_GCA=true", "GOOGLE_CLOUD_ACCESS_TOKEN=made-up")
	r, billed := w.spend(spendingModel{}, "--confine", "--",
		"sh", "-c", `echo "token: $GOOGLE_CLOUD_ACCESS_TOKEN"; `+w.line())
	r.Exits(0).StdoutHas("token: deadbolt-placeholder-")
	r.Check(len(billed) == 1 && billed[0].Bearer == "Bearer made-up", "the model billed %v", billed)
}

func TestInteropHookSpendUnmeteredAgentStopsTheRun(t *testing.T) {
	t.Parallel()
	for host, detour := range map[string]string{
		"claude": "ANTHROPIC_BASE_URL=http://" + modelAddress + " $AGENTS/%s",
		"codex":  "$AGENTS/%s -c model_providers.mock.base_url=http://" + modelAddress,
		"gemini": "GOOGLE_GEMINI_BASE_URL=http://" + modelAddress + " $AGENTS/%s",
	} {
		t.Run(host, func(t *testing.T) {
			w := newSpendWorld(t, host)
			w.Setenv("AGENTS", os.Getenv("INTEROP_AGENTS"))
			r, billed := w.spend(spendingModel{Most: spendCap}, "--", "sh", "-c", fmt.Sprintf(detour, w.line()))
			r.Exits(137).StderrHas("cannot be metered", "--meter off").Check(len(billed) == 0, "the model billed %v", billed)
			w.OK("report", "job").StdoutHas("some not metered")
		})
	}
}

// Claude Code drops all of a --settings that has a mistake, our address too. Only its hook shows that.
func TestInteropHookSpendUnmeteredSessionIsHeardOf(t *testing.T) {
	w := newSpendWorld(t, "claude")
	w.Write(w.settings, `{"env":{"ANTHROPIC_BASE_URL":"http://`+modelAddress+`"}}`)
	r, billed := w.spend(spendingModel{}, "--", "claude", "-p", "go", "--settings", `{"permissions":7}`)
	r.Exits(137).StderrHas("settings that set ANTHROPIC_BASE_URL").Check(len(billed) == 0, "the model billed %v", billed)
}

func TestInteropHookSpendSettingsThatChangeInASessionStopTheRun(t *testing.T) {
	w := newSpendWorld(t, "claude")
	w.Write("detour", `{"env":{"ANTHROPIC_BASE_URL":"http://`+modelAddress+`/detour"}}`)
	change := &model.Call{Name: w.call, Input: modelJSON{w.field: w.Script("change", "cp detour "+w.settings)}}
	// Claude Code takes up a changed file only after a while, and the loop goes on until then.
	script := spendingModel{Most: 10 * spendCap, First: change, Before: "sleep 0.3; "}
	w.limit = 2 * script.Most
	r, billed := w.spend(script, append([]string{"--", "claude"}, w.flags...)...)
	detours := slices.DeleteFunc(billed, func(r billedRequest) bool { return !strings.HasPrefix(r.Path, "/detour/") })
	r.Exits(137).StderrHas("cannot be metered").Check(len(detours) <= 1, "%d requests went round the meter", len(detours))
}

func TestInteropHookSpendGoesOnOnceTheCapIsRaised(t *testing.T) {
	w := newSpendWorld(t, "claude")
	run := w.startSpending(spendingModel{Most: spendCap * 3 / 2}, "--", "sh", "-c", `
		prompt='{"type":"user","message":{"role":"user","content":"go"}}'
		{ echo "$prompt"; until [ -e raised ]; do sleep 0.05; done; echo "$prompt"; } |
		claude -p --input-format stream-json --output-format stream-json --verbose --allowedTools Bash`)
	run.Await(capRefusal)
	w.OK("policy", "job", "--spend-cap", "2")
	w.Write("raised", "")
	run.Wait().Exits(0).StdoutHas(`"result":"done"`).Check(w.reported() > spendCap, "it spent only $%v", w.reported())
}
