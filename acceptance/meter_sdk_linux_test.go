//go:build interop

package acceptance_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/model"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// withBilledModel plays in a new network namespace. It serves a model there, runs
// its arguments as a command, and then says how many requests the model billed.
var withBilledModel = harness.NewRole("with-billed-model", func(args []string) int {
	err := raiseLoopback()
	var listener net.Listener
	if err == nil {
		listener, err = net.Listen("tcp", modelAddress)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "mock model:", err)
		return 98
	}
	mock := &model.Mock{Usage: model.Usage{Input: 5000, Output: 4000, CacheRead: 10_000}}
	go func() { _ = http.Serve(listener, mock) }()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	_ = cmd.Run() // the status says how it went
	fmt.Println("billed", len(mock.Requests()))
	return cmd.ProcessState.ExitCode()
})

func TestInteropSDKsStopAtTheCap(t *testing.T) {
	packages := os.Getenv("INTEROP_SDKS")
	if packages == "" {
		t.Fatal("INTEROP_SDKS is not set; run .ci/interop sdk")
	}
	for api, each := range map[string]admission.Money{"anthropic": 102_000, "responses": 204_000, "chat": 204_000, "gemini": 60_000} {
		for _, mode := range []string{"stream", "plain"} {
			t.Run(api+"/"+mode, func(t *testing.T) {
				t.Parallel()
				w := harness.New(t)
				w.Setenv("NODE_PATH", filepath.Join(packages, "node_modules"))
				for _, name := range []string{"ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"} {
					w.Setenv(name, "http://"+modelAddress)
				}
				for _, name := range []string{"ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"} {
					w.Setenv(name, "made-up")
				}
				fit := int(admission.Dollar / each)
				line := w.Play(withBilledModel, w.Bin, "run", "--agent", "a", "--spend-cap", "1", "--",
					"node", harness.Source(t, "acceptance/testdata/sdks/loop.cjs"), api, mode, strconv.Itoa(10*(fit+1)))
				cmd := w.Program(line[0], line[1:]...)
				cutNetwork(cmd.SysProcAttr)
				w.Launch(cmd).Wait().Exits(1).StderrHas("deadbolt: run a has spent", "of its cap of $1,").
					StdoutIs(fmt.Sprintf("%sbilled %d\n", strings.Repeat("done\n", fit), fit))
				wantSpend(t, w, "a", admission.Money(fit)*each)
			})
		}
	}
}
