//go:build interop

package acceptance_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// recipeRig returns the first block of docs/recipes.md that holds mark, and a rig in which npx finds the page's packages.
func recipeRig(t *testing.T, mark string) (rig, string) {
	t.Parallel()
	packages := os.Getenv("INTEROP_RECIPES")
	if packages == "" {
		t.Fatal("INTEROP_RECIPES is not set; run .ci/interop recipe")
	}
	r := rig{World: harness.New(t), t: t}
	r.Life = 4 * harness.Patience
	gateMust(t, os.Symlink(filepath.Join(packages, "node_modules"), r.Path("node_modules")))
	r.Setenv("npm_config_offline", "true")
	r.Setenv("npm_config_update_notifier", "false")
	for _, block := range docBlocks(t, r.World, "recipes.md") {
		if strings.Contains(block.text, mark) {
			return r, block.text
		}
	}
	t.Fatalf("no recipe has %q", mark)
	return r, ""
}

// recipeAgent starts a daemon, which holds the lock "alive" for as long as it lives.
const recipeAgent = `setsid flock alive sh -c 'echo >started; exec sleep 100' &
	until [ -e started ]; do sleep 0.02; done; rm started; echo >ready
	`

func TestInteropRecipeGitHubActions(t *testing.T) {
	r, steps := recipeRig(t, "GITHUB_STEP_SUMMARY")
	r.Write("workflow.yml", "on: push\njobs:\n  agent:\n    runs-on: ubuntu-latest\n    steps:\n"+
		regexp.MustCompile(`(?m)^.`).ReplaceAllString(steps, "      $0"))
	r.Sh("actionlint workflow.yml").Exits(0)
	scripts := regexp.MustCompile(`(?m)^- run: (.*)`).FindAllStringSubmatch(steps, -1)
	r.Write("first", scripts[0][1])
	r.Write("second", scripts[1][1])
	r.Setenv("GITHUB_STEP_SUMMARY", r.Path("summary"))

	r.Script("agent", recipeAgent)
	r.Sh("bash -e first && flock -n alive true").Exits(0)
	r.Script("agent", "deadbolt run --tools read -- deadbolt admit write; true")
	r.Sh("bash -e first").Exits(123)
	r.Sh("bash -e second && cat summary").Exits(0).StdoutHas("| ci", "write")

	r.Script("agent", recipeAgent+"wait")
	r.Sh(`rm ready; bash -e first & ` + awaitFile("ready")).Exits(0) // the runner dies
	r.Sh("flock alive deadbolt wait ci; deadbolt report ci --json").StdoutHas("parent_died")
}

func TestInteropRecipePM2(t *testing.T) {
	r, config := recipeRig(t, "ecosystem.config.js")
	r.Write("ecosystem.config.js", config)
	r.Script("agent", recipeAgent+"exec sleep 100")
	r.Setenv("PM2_DISABLE_VERSION_CHECK", "1")
	cmd := r.Shell(`set -e; PATH=$PATH:$PWD/node_modules/.bin; trap 'pm2 kill' EXIT
		start() { rm -f ready; pm2 start ecosystem.config.js; ` + awaitFile("ready") + `; }
		start; pm2 stop agent; flock -n alive true
		start; deadbolt kill agent; flock -n alive true
		until pm2 jlist | grep '"status":"stopped"' >/dev/null; do sleep 0.1; done
		echo "runs: $(deadbolt status | wc -l)"`)
	cutNetwork(cmd.SysProcAttr)
	r.Launch(cmd).Wait().Exits(0).StdoutHas("runs: 2\n")
}

// No container engine is used. As under one, the entry point is the first process of a PID namespace,
// and has only the image's user and variables, a read-only root, a tmpfs on /tmp, and a volume that root owns.
func TestInteropRecipeReadOnlyContainer(t *testing.T) {
	r, dockerfile := recipeRig(t, "ENTRYPOINT")
	image := map[string]string{}
	for line := range strings.Lines(dockerfile) {
		instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		image[instruction] = rest
	}
	var entry []string
	gateMust(t, json.Unmarshal([]byte(image["ENTRYPOINT"]), &entry))
	r.Script("agent", `touch /x || echo "read-only for $(id -u)"; cd; `+recipeAgent+`deadbolt admit read`)
	r.Sh(`mkdir -m 777 volume; cp "$1" .; chmod 755 agent deadbolt`, r.Bin).Exits(0)
	copied := strings.Fields(image["COPY"])
	enter := func(command string) harness.Result {
		return r.inNamespace(syscall.CLONE_NEWPID, "tmpfs", r.Mkdir("root"), "mode=755", `set -e; umask 022
			mkdir -p root/usr root/etc root/proc root/data root/dev root/tmp
			cp -P /bin /lib /lib64 root 2>/dev/null || true; touch root/dev/null
			for path in /usr /dev/null; do mount --bind $path root$path; done; mount -o remount,bind,ro root/usr
			mount -t tmpfs -o mode=755 bin root`+copied[2]+`; cp `+copied[0]+" "+copied[1]+` root`+copied[2]+`
			mount -t proc proc root/proc; mount -t tmpfs tmp root/tmp; mount --bind volume root/data; mount -o remount,ro root
			exec env -i PATH=/usr/local/bin:/usr/bin:/usr/sbin `+image["ENV"]+` chroot --userspec=`+image["USER"]+` root `+command).Wait()
	}
	enter(strings.Join(entry, " ")).Exits(0).StdoutHas("read-only for 10001").StderrHas("stopped")
	enter("deadbolt report").Exits(0).StdoutHas("agent", "1 call allowed")
	enter("deadbolt halt").Exits(0)
	enter(strings.Join(entry, " ")).Exits(exitRefused).StderrHas("halted")
}

func TestInteropRecipeRemoteMCPServer(t *testing.T) {
	r, command := recipeRig(t, "mcp-remote")
	var calls atomic.Int64
	server := mcp.NewServer(&mcp.Implementation{Name: "remote", Version: "1"}, nil)
	for _, name := range []string{"search", "fetch", "delete"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
			calls.Add(1)
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "ran " + name}}}, nil, nil
		})
	}
	routes := http.NewServeMux()
	routes.Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	remote := httptest.NewServer(routes)
	defer remote.Close()
	defer remote.CloseClientConnections()
	r.Setenv("MCP_URL", remote.URL+"/mcp")

	c := r.mcpConnect(r.Shell("exec " + command))
	c.ask(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},` +
		`"clientInfo":{"name":"test","version":"1"}}}`)
	c.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	if reply := c.ask(mcpCall("1", "search", "{}")); !strings.Contains(reply.Line, "ran search") {
		t.Fatalf("got %s\n%s", reply.Line, c.Stderr())
	}
	c.denies(mcpCall("2", "delete", "{}"), "purpose_exceeded")
	r.OK("kill", "remote").StderrHas("confirmed")
	c.denies(mcpCall("3", "search", "{}"), "killed")
	c.hangUp().Exits(0).Check(calls.Load() == 1, "the server ran %d calls", calls.Load())
}
