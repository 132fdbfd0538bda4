package acceptance_test

import (
	"strings"
	"testing"
)

// mcpLister is a server that lists read_file and, on a second page, the tool that the
// file "second" names. It answers each call, and keeps a copy in "seen".
var mcpLister = []string{"sh", "-c", `while read -r line; do
	id=${line#*'"id":'}; id=${id%%,*}
	case $line in
	*'"cursor":"2"'*) result='{"tools":[{"name":"'$(cat second)'"}]}' ;;
	*tools/list*) echo "$line" >listed; result='{"tools":[{"name":"read_file"}],"nextCursor":"2"}' ;;
	*) echo "$line" >>seen; result='{"content":[]}' ;;
	esac
	echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'
done`}

// succeeds checks that the next line is mcpLister's answer to a call.
func (c *mcpClient) succeeds(line string) {
	c.t.Helper()
	if reply := c.ask(line); reply.Line != `{"jsonrpc":"2.0","id":1,"result":{"content":[]}}` {
		c.t.Fatalf("sent %s\n got %s\n%s", line, reply.Line, c.Stderr())
	}
}

func TestMCPLimitThatNamesNoToolIsRefused(t *testing.T) {
	t.Parallel()
	proxy := func(flags string) func(rig) []string {
		return func(rig) []string { return mcpArgs(flags, mcpLister...) }
	}
	call := mcpCall("1", "write_file", "{}")
	for name, c := range map[string]struct {
		args  func(rig) []string
		first string
	}{
		"at the listing":      {proxy("--tools * --irreversible write-file"), mcpRequest("1", "tools/list")},
		"with no listing":     {proxy("--tools * --irreversible write-file"), call},
		"a price":             {proxy("--tools write* --spend-cap 1 --price writefiles=5"), call},
		"one of several good": {proxy("--tools * --irreversible read_file,write_fil"), call},
		"inside a run": {func(r rig) []string {
			return r.run("--tools *", append([]string{r.Bin}, mcpArgs("--irreversible write-file", mcpLister...)...)...)
		}, call},
		"the bundle": {func(r rig) []string {
			return []string{"mcp-bundle", r.mcpConfig(map[string]any{
				"args": mcpLister[1:], "tools": []string{"*"}, "offline_tools": []string{"*"}, "irreversible_tools": []string{"write-file"},
			})}
		}, call},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Write("second", "write_file")
			client := r.mcpConnect(r.Command(c.args(r)...))
			if reply := client.ask(c.first); string(reply.ID) != "1" || !strings.Contains(reply.Line, "write_file") {
				t.Fatalf("want the nearest name, got %s", reply.Line)
			}
			client.Wait().Exits(1).StderrHas("deadbolt:bad_request", "write_file").Check(!r.Exists("seen"), "the call reached the server")
		})
	}
}

func TestMCPLimitsAreCheckedAgainWhenTheToolsChange(t *testing.T) {
	r := newRig(t)
	r.Write("second", "write_file")
	c := r.mcpProxy("--tools * --irreversible write_file", mcpLister...)
	c.succeeds(mcpCall("1", "read_file", "{},"+mcpModernMeta))
	if listed := r.Read("listed"); !strings.Contains(listed, mcpModernMeta) {
		t.Errorf("the server was not asked in the client's generation: %s", listed)
	}
	c.denies(mcpCall("1", "write_file", "{}"), "needs_human")

	r.Write("second", "save_file")
	c.denies(mcpCall("1", "save_file", "{}"), "bad_request")
	c.succeeds(mcpCall("1", "read_file", "{}"))
	c.hangUp().Exits(0).StderrHas("tools have changed")
}

func TestMCPCallIsDeniedWhileTheLimitsCannotBeChecked(t *testing.T) {
	r := newRig(t)
	r.Write("second", `broken"`)
	c := r.mcpProxy("--tools * --irreversible write_file", mcpLister...)
	c.denies(mcpCall("1", "read_file", "{}"), "bad_request")
	r.Write("second", "write_file")
	c.succeeds(mcpCall("1", "read_file", "{}"))
}

func TestMCPGivenRunTakesNoSettings(t *testing.T) {
	r := newRig(t)
	for _, flag := range []string{"--label a=b", "--name n", "--deadline 1h", "--max-calls 1", "--price a=1"} {
		r.Run(mcpArgs("--agent job "+flag, mcpMirror...)...).Exits(2).StderrHas("deadbolt policy")
	}
}

func TestMCPOrdinaryInputIsAccepted(t *testing.T) {
	r := newRig(t)
	c := r.mcpConnect(r.Command("mcp-proxy", "--tools", "Create Share,搜索,read", "--", "cat"))
	hello := mcpRequest("0", "initialize")
	if reply := c.ask("\ufeff" + hello); reply.Line != hello {
		t.Errorf("got %s", reply.Line)
	}
	c.passes(`{"jsonrpc":"2.0","id":1,"method":"tools/list","params":null}`)
	c.passes(mcpCall("2", "read", "null"))
	c.passes(mcpCall("3", "Create Share", "{}"))
	c.passes(mcpCall("4", "搜索", "{}"))
	c.denies(mcpCall("5", "Delete Share", "{}"), "purpose_exceeded")

	c = r.mcpConnect(r.Command("mcp-bundle"))
	c.ask("\ufeff" + hello)
	if reply := c.ask(mcpCall("1", "deadbolt_check_bundle", "null")); reply.Result.Structured["active_protection"] != false {
		t.Errorf("in setup mode: got %s", reply.Line)
	}
}

func TestMCPEveryDenialIsRecorded(t *testing.T) {
	mcpInEachMode(t, "--tools read", func(r rig, connect func(string) *mcpClient) {
		c := connect("")
		lines := []string{
			mcpCall("1", "read", `{"path":"a","path":"b"}`),
			mcpCall("2", `bell\u0007`, "{}"),
			mcpCall("3", "read", "[]"),
			mcpCall("4", "", "{}"),
			"[" + mcpCall("5", "read", "{}") + "]",
		}
		for _, line := range lines {
			c.ask(line)
		}
		if d, _ := reportFindings(r.World); d.Denied != int64(len(lines)) || d.Calls != 0 {
			r.t.Errorf("%d denied and %d allowed, of %d lines", d.Denied, d.Calls, len(lines))
		}
	})
}
