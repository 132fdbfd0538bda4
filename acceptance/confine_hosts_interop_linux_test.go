//go:build interop

package acceptance_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// behindProxy runs a command in a network whose only server is the user's own proxy. That
// prints each host that it is asked for, and connects to none.
var behindProxy = harness.NewRole("behind-proxy", func(args []string) int {
	if err := raiseLoopback(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 98
	}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("asked for", r.Host)
		w.WriteHeader(http.StatusBadGateway)
	}))
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "HTTPS_PROXY="+proxy.URL), os.Stdout, os.Stderr
	_ = cmd.Run() // what it printed tells
	return 0
})

func TestInteropConfineAnAgentThatAScriptStartsReachesItsVendor(t *testing.T) {
	t.Parallel()
	needConfinement(t)
	const expired = `{"claudeAiOauth":{"accessToken":"made-up","refreshToken":"made-up","expiresAt":1000,"scopes":["user:inference"]}}`
	for _, c := range []struct{ agent, host, key, file, text string }{
		{"claude", "api.anthropic.com", "ANTHROPIC_API_KEY", ".claude/settings.json", "{}"},
		{"claude", "platform.claude.com", "NO_KEY", ".claude/.credentials.json", expired},
		{"codex", "api.openai.com", "CODEX_API_KEY", ".codex/config.toml", ""},
		{"gemini", "generativelanguage.googleapis.com", "GEMINI_API_KEY", ".gemini/.env", ""},
	} {
		t.Run(c.host, func(t *testing.T) {
			w := newAgentWorld(t, c.agent)
			w.Env = slices.DeleteFunc(w.Env, func(v string) bool { return strings.Contains(v, "_BASE_URL=") || strings.Contains(v, "_KEY=") })
			w.Setenv(c.key, "made-up")
			w.Write("home/"+c.file, c.text)
			// The script's other programs have no such right.
			other := strings.Join(w.Play(networkCaller, "tunnel", c.host+":443"), " ")
			w.Script("work/script", other+"; "+c.agent+" "+strings.Join(w.flags, " "))
			argv := w.Play(behindProxy, w.Bin, "run", "--agent", "job", "--deadline", "2m", "--confine", "--dest", "listed.test",
				"--cwd", "work", "--", "./script")
			cmd := w.Program(argv[0], argv[1:]...)
			cutNetwork(cmd.SysProcAttr)
			run := w.Launch(cmd).Await("asked for " + c.host + ":443")
			w.OK("kill", "job")
			run.Wait().StdoutHas("403 Forbidden")
		})
	}
}
