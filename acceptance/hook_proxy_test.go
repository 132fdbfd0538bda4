package acceptance_test

import (
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// notesServer is an MCP server with two tools. It notes each call in "calls".
const notesServer = `while read -r line; do
	id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9][0-9]*\|"[^"]*"\).*/\1/p')
	case $line in
	*'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"notes","version":"1"}}' ;;
	*tools/list*) result='{"tools":[{"name":"read-note","inputSchema":{"type":"object"}},{"name":"send","inputSchema":{"type":"object"}}]}' ;;
	*tools/call*) echo call >>calls; result='{"content":[{"type":"text","text":"served"}]}' ;;
	*) [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id',"error":{"code":-32601,"message":"unknown"}}'; continue ;;
	esac
	echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'
done`

// proxiedAgent plays an agent whose server is behind a proxy, which takes the flags
// after the first argument. That many times, it asks the hook and then calls the tool.
const proxiedAgent = `times=$1; shift; mkfifo in out
deadbolt mcp-proxy "$@" -- ./notes <in >out &
exec 3>in 4<out
ask() { echo '{"jsonrpc":"2.0","id":1,"method":"'$1'","params":'$2'}' >&3; read -r answer <&4; }
ask tools/list {}
echo "$answer" | grep -o '"send"'
for _ in $(seq $times); do
	if echo '{"tool_name":"mcp__notes__send","tool_input":{"to": "a", "n": 1}}' | deadbolt hook claude >/dev/null 2>&1; then
		ask tools/call '{"name":"send","arguments":{"n":1,"to":"a"}}'
		case $answer in *served*) echo served ;; *) echo proxy ;; esac
	else
		echo hook
	fi
done
exec 3>&-; wait`

func TestHookAndProxyMakeOneCall(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ run, proxy, want string }{
		"the hook's name":     {"--tools mcp__notes__send --max-calls 2", "", "served served hook"},
		"the server's name":   {"--tools send --max-calls 2", "", "served served hook"},
		"priced by one name":  {"--tools * --price send=1 --spend-cap 2", "", "served served hook"},
		"priced by both":      {"--tools * --price send=1,mcp__notes__send=1 --spend-cap 2", "", "served served hook"},
		"the proxy's own run": {"--tools mcp__notes__* --max-calls 2", "--tools send", "served served hook"},
		"the proxy's limit":   {"--tools *", "--tools send --max-calls 1", "served proxy proxy"},
		"the proxy's price":   {"--tools * --price send=1 --spend-cap 4.5", "--tools send --price send=2", "served served hook"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.New(t)
			w.Script("notes", notesServer)
			args := strings.Fields("run " + c.run + " -- " + w.Script("agent", proxiedAgent) + " 3 " + c.proxy)
			w.OK(args...).StdoutIs("\"send\"\n" + strings.ReplaceAll(c.want, " ", "\n") + "\n")
		})
	}
}

func TestHookAndProxyAskOnce(t *testing.T) {
	t.Parallel()
	for name, proxy := range map[string]string{"joined": "", "with its own run": "--tools send --irreversible send"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.New(t)
			w.Script("notes", notesServer)
			w.OK("ps")
			flags := "run --agent job --tools * --irreversible send --approval-wait 1m -- " + w.Script("agent", proxiedAgent) + " 1 " + proxy
			run := w.Start(strings.Fields(flags)...)
			w.OK("approve", "--request", hookRequest(w, run))
			run.Wait().Exits(0).StdoutHas("served")
		})
	}
}

func TestToolsListsTheNamesForAPolicy(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.OK("tools", "claude").StdoutHas("\nBash\n", "\nToolSearch\n", "\nmcp__*\n")
	w.OK("tools", "gemini").StdoutHas("\nrun_shell_command\n")
	w.OK("tools", "--", w.Script("notes", notesServer)).StdoutIs("read-note\nsend\n").Check(!w.Exists("calls"), "a tool was called")
	w.Run("tools", "cursor").Exits(2).StderrHas("claude, codex or gemini")
	w.Run("tools", "--", "true").Exits(1).StderrHas("ended without answering")
}
