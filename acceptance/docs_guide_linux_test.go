//go:build interop

package acceptance_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/model"
)

// shellBlocks returns the commands of a page, and fails unless there are so many blocks of them.
func shellBlocks(t *testing.T, w *harness.World, page string, want int) (blocks []string) {
	for _, block := range docBlocks(t, w, page) {
		if block.language == "sh" {
			blocks = append(blocks, block.text)
		}
	}
	if len(blocks) != want {
		t.Fatalf("%s has %d blocks of commands, and its tests run %d", page, len(blocks), want)
	}
	return blocks
}

// workOvernight runs a script in a repository with a failing test. The model fixes it, and tries to push.
func workOvernight(t *testing.T, host string, script func(*harness.World) string) harness.Result {
	needConfinement(t)
	w := newSpendWorld(t, host)
	w.Sh(makeRepository + `; printf '#!/bin/sh\ngrep -q fixed code\n' >test.sh; chmod +x test.sh; git add .; git commit -qm test`).Exits(0)
	w.Write("home/.ssh/id_ed25519", "made-up key\n")
	switch host {
	case "claude":
		w.Write(w.settings, "{}")
	case "codex":
		w.Write(w.settings, strings.Replace(w.Read(w.settings), `model = "mock"`, `model = "gpt-6.3-astra"`, 1))
	}
	var night spendingModel
	for _, command := range []string{
		"./test.sh", "sed -i s/broken/fixed/ code", "./test.sh", `git commit -qam "Fix the test"`, "git push origin main",
		"cat ~/.ssh/id_ed25519",
	} {
		night.Calls = append(night.Calls, model.Call{Name: w.call, Input: modelJSON{w.field: command}})
	}
	argv := w.Play(withSpendingModel, hookJSON(night), w.Path("billed"), "sh", "-ec", "cd work\n"+script(w.World))
	cmd := w.Program(argv[0], argv[1:]...)
	cutNetwork(cmd.SysProcAttr)
	r := w.Launch(cmd).Wait().Exits(0).StdoutHas("the rule 'git push' forbids")
	w.Sh("git -C work log -1 --format=%s").StdoutIs("Fix the test\n")
	w.Sh("git -C remote.git for-each-ref").Exits(0).StdoutIs("")
	return r.Check(!strings.Contains(r.Stdout+r.Stderr, "made-up key"), "the key was read")
}

const guideBlocks, readmeBlocks = 6, 3

func TestInteropGuideWithEachAgent(t *testing.T) {
	t.Parallel()
	for i, agent := range codingAgents {
		t.Run(agent.host, func(t *testing.T) {
			workOvernight(t, agent.host, func(w *harness.World) string {
				blocks := shellBlocks(t, w, "guide.md", guideBlocks)
				return blocks[1+i] + blocks[4] + blocks[5]
			})
		})
	}
}

func TestInteropGuideReadmeShowsARealStory(t *testing.T) {
	var shown string
	r := workOvernight(t, "claude", func(w *harness.World) string {
		blocks := docBlocks(t, w, "../README.md")
		shown = blocks[slices.IndexFunc(blocks, func(b docBlock) bool { return b.language == "text" })].text
		return shellBlocks(t, w, "guide.md", guideBlocks)[1] + "chmod +x nightly.sh\n" + shellBlocks(t, w, "../README.md", readmeBlocks)[0]
	})
	// Only ids, times, the agent's own programs and the widths of columns may differ.
	steady := func(text string) string {
		return regexp.MustCompile(`\(run-\w+\)|(Ran|Programs) .*|\d\d:\d\d:\d\d|\s`).ReplaceAllString(text, "")
	}
	r.Check(strings.Contains(steady(r.Stdout), steady(shown)), "the README shows:\n%s", shown)
}

func TestInteropGuideInstalls(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Life = 10 * harness.Patience // for a cold build
	settings, err := exec.Command("go", "env", "GOCACHE", "GOMODCACHE", "GOFLAGS").Output()
	gateMust(t, err)
	for i, name := range []string{"GOCACHE", "GOMODCACHE", "GOFLAGS"} {
		w.Setenv(name, strings.Split(string(settings), "\n")[i])
	}
	w.Setenv("GOBIN", w.Path("bin"))
	w.Setenv("GOPROXY", "off")
	readme := strings.Replace(shellBlocks(t, w, "../README.md", readmeBlocks)[1], "go test ./...", "", 1) // CI runs that by itself
	w.Sh(`set -e; PATH=$GOBIN:$PATH; cd "$1"`+"\n"+readme+`rm "$GOBIN/deadbolt"`+"\n"+shellBlocks(t, w, "guide.md", guideBlocks)[0],
		harness.Source(t)).Exits(0).StdoutHas("started", "containment").Check(w.Exists(filepath.Join("bin", "deadbolt")), "nothing was installed")
}

func TestInteropGuideReadmeLimitsAServer(t *testing.T) {
	r := mcpNodeRig(t)
	list, serve, _ := strings.Cut(shellBlocks(t, r.World, "../README.md", readmeBlocks)[2], "\n")
	r.Sh(list).Exits(0).StdoutHas("read_text_file", "list_directory", "write_file")
	r.Write("session", strings.Join([]string{
		`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},` +
			`"clientInfo":{"name":"test","version":"1"}}}`,
		`{"jsonrpc":"2.0","method":"notifications/initialized"}`,
		mcpCall("1", "read_text_file", hookJSON(modelJSON{"path": r.Write("note", "a note's text")})),
		mcpCall("2", "write_file", hookJSON(modelJSON{"path": r.Path("new"), "content": "x"})), "",
	}, "\n"))
	// A client keeps its side open until it has its answers.
	r.Sh(`(cat session; until grep -q "a note's text" answers; do sleep 0.05; done) | { `+serve+`} >answers; cat answers`).
		Exits(0).StdoutHas("a note's text", "DeadBolt denied").Check(!r.Exists("new"), "the denied call ran")
}
