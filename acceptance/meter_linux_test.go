package acceptance_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/model"
)

// asksUninspected asks the model once, as a program that hardens itself would.
var asksUninspected = harness.NewRole("asks-uninspected", func([]string) int {
	err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	if err == nil {
		err = askModel(os.Getenv("ANTHROPIC_BASE_URL"))
	}
	fmt.Println(err)
	return 0
})

func TestMeterServesAProcessThatRefusesInspection(t *testing.T) {
	w, _ := meterWorld(t, &model.Mock{Usage: dimeReply}, harness.Unprivileged)
	w.Sh("deadbolt run --meter on -- deadbolt run --agent inner -- " + strings.Join(w.Play(asksUninspected), " ")).StdoutIs("<nil>\n")
	harness.Until(t, "the charge", func() bool {
		spend, _ := spendOf(t, w, "inner")
		return spend == dime
	})
}

func TestMeterHoldsAConfinedJobsKey(t *testing.T) {
	needConfinement(t)
	mock := &model.Mock{Usage: dimeReply}
	w, ask := meterWorld(t, mock, harness.Unprivileged)
	w.Mkdir("work")
	w.Write("home/.codex/config.toml", `model_providers.own = {base_url = "http://127.0.0.1:1/v1", env_key = "OWN_KEY"}`)
	w.Setenv("OWN_KEY", "SECRET-KEY")
	w.Script("job", `env; cat /proc/$PPID/environ
`+ask+` 1 1
deadbolt run -- `+ask+` 1 1
deadbolt run -e ANTHROPIC_BASE_URL=http://127.0.0.2:1 -- true`)
	r := w.Sh(`deadbolt run --agent a --cwd work --confine --dest '' --spend-cap 5 -- "$PWD/job"`).Exits(125)
	r.StdoutHas("ANTHROPIC_API_KEY=deadbolt-placeholder-", "answered\nanswered\n").StderrHas("127.0.0.2 is not among the destinations")
	r.Check(!strings.Contains(r.Stdout, "SECRET-KEY"), "the job saw the key")
	for _, request := range mock.Requests() {
		r.Check(request.Header.Get("X-Api-Key") == "SECRET-KEY", "the model saw %v", request.Header)
	}
	wantSpend(t, w, "a", 2*dime)
}
