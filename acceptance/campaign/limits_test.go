//go:build campaign && linux

package campaign

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// capped is the start of every script. The cap on time counts CPU seconds, so
// that a busy machine cannot break it.
const capped = `ulimit -d 524288; ulimit -t 10
fill() { head -c $1 /dev/zero | tr '\0' "${2:-a}"; }
envelope() { printf '{"version":1,"agent_id":"a","tool":"t","nonce":"n","expires_at":1,"arguments":{"k":'; cat; echo '}}'; }
inspect() { envelope | deadbolt action inspect --file -; }
call() { printf '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%s","arguments":{"k":' "$1"; cat; echo '}}}'; }
text() { printf '"'; fill $1; printf '"'; }
nested() { fill $1 [; fill $1 ]; }
proxy() { deadbolt mcp-proxy --tools t,pay --irreversible pay "$@" -- sh -c 'cat >served'; }
bundle() { printf '{"version":2,"agent":"a","database":"%s/db","events":"%s/events","command":"/bin/cat","args":[%s],"tools":["t"],
  "destinations":[],"irreversible_tools":[],"spend_cap_usd":1,"hard_deadline_at":4000000000,"renewal_mode":"activity"}' \
  $PWD $PWD "$1" >config
  deadbolt mcp-bundle $PWD/config; }
`

// A limit is one that the docs state. Its script gives input of size $1, which
// is first just past the limit and then far past it, unless far is 0 or
// this is the short form.
type limit struct {
	name      string
	past, far int
	script    string
	refusal   string // a pattern
}

const mib = 1 << 20

var limits = []limit{
	{"run id", 129, 100_000, `deadbolt ensure --agent $(fill $1)`, `1 to 128`},
	{"tool name", 129, 100_000, `deadbolt run --tools $(fill $1) -- touch served`, `1 to 128`},
	{"lease", 86401, 1 << 62, `deadbolt run --lease-ttl-secs $1 -- touch served`, `1 to 86400`},
	{"credential's life", 86401, 1 << 62, `deadbolt ensure --agent a; deadbolt credential issue a --id c --out served --ttl-secs $1`,
		`at most 24h`},
	{"duration", 106752, 1 << 62, `deadbolt run --grace $1d -- touch served`, `292 years`},
	{"money", 1e12 + 1, 1 << 62, `deadbolt run --spend-cap $1 -- touch served`, `0 to 1000000000000`},
	{"labels", 33, 10_000, `deadbolt run $(seq -f --label=k%g=v $1) -- touch served`, `32 at most`},
	{"label's value", 129, 100_000, `deadbolt run --label k=$(fill $1) -- touch served`, `1 to 128`},
	{"ancestors", 65, 0, `deadbolt ensure --agent 0; for i in $(seq $1); do deadbolt register-child --parent $((i-1)) --agent $i; done`,
		`64 ancestors`},
	{"socket path", 108, 100_000, `DEADBOLT_TOKEN=t deadbolt serve --bind $PWD/$(fill $(($1 - ${#PWD} - 1)))`, `107`},
	{"job file", mib + 1, 1024 * mib, `fill $1 '#' | deadbolt run -f /dev/stdin -- touch served`, `1 MiB|1048576`},
	{"env file", mib + 1, 1024 * mib, `fill $1 '#' | deadbolt run --env-file /dev/stdin -- touch served`, `1 MiB|1048576`},
	{"envelope's size", 32768, 1024 * mib, `text $1 | inspect`, `32768`},
	{"envelope's depth", 33, 16_000, `nested $1 | inspect`, `32 deep|exceeded max depth`},
	{"envelope's values", 4096, 16_000, `echo "[$(yes 0, | head -$1 | tr -d '\n')0]" | inspect`, `4096 values`},
	{"envelope's numbers", 1 << 53, 1 << 62, `echo $1 | inspect`, `9007199254740991`},
	{"hook event", 64*mib + 1, 1024 * mib, `fill $1 ' ' | deadbolt run -- deadbolt hook claude`, `64 MiB`},
	{"grants file", 32769, 1024 * mib, `fill $1 ' ' | (export DEADBOLT_ACTION_GRANTS=/dev/stdin; proxy)`, `32768`},
	{"MCP message", 64 * mib, 768 * mib, `text $1 | call t | proxy`, `64 MiB`},
	{"MCP nesting", 10_001, 10 * mib, `nested $1 | call t | proxy`, `10,?000`},
	{"MCP id", 1025, 32 * mib, `(printf '{"jsonrpc":"2.0","method":"ping","id":'; text $1; echo }) | proxy`, `1,?024`},
	{"MCP tool name", 129, 100_000, `printf 0 | call $(fill $1) | proxy`, `1 to 128`},
	{"MCP requests unanswered", 65537, 200_000, `seq -f '{"jsonrpc":"2.0","method":"ping","id":%.0f}' $1 |
		deadbolt mcp-proxy --tools t -- sh -c 'cat >/dev/null' | grep -m1 65536`, `65536 requests`},
	{"arguments to review", 32769, 32 * mib, `text $1 | call pay | proxy`, `32,?768`},
	{"requests waiting", 33, 200, `for i in $(seq $1); do printf $i | call pay; done | proxy >answers
		grep -c 'as request' answers; grep -m1 '32 requests' answers`, `^32\n.*32 requests`},
	{"bundle config", 65537, 1024 * mib, `fill $1 ' ' | deadbolt mcp-bundle /dev/stdin`, `65536`},
	{"bundle list", 257, 10_000, `bundle "$(yes '"",' | head -$(($1 - 1)))\"\""`, `256 entries`},
	{"bundle argument", 16385, 60_000, `bundle "$(text $1)"`, `16384`},
}

// TestLimits gives input past each limit, with 512 MiB of memory and 10 seconds
// of CPU time. It must be refused, in words that name the limit.
func TestLimits(t *testing.T) {
	begin(t)
	counts := newTally(t)
	for _, l := range limits {
		for _, size := range []int{l.past, l.far} {
			if size == 0 || size == l.far && short() {
				continue
			}
			play(t, fmt.Sprint(l.name, " of ", size), func(r *round) {
				w := harness.New(r)
				result := w.Sh(capped+l.script, fmt.Sprint(size))
				result.Args = []string{l.script}
				result.Check(regexp.MustCompile(l.refusal).MatchString(result.Stdout+result.Stderr), "want a refusal that matches %q",
					l.refusal)
				result.Check(!strings.Contains(result.Stderr, "goroutine "), "it crashed")
				result.Check(!w.Exists("served") || strings.Contains(l.script, "proxy") && w.Read("served") == "", "the input took effect")
				counts.add("inputs")
			})
		}
		counts.add("limits")
	}
}

// TestLimitsOfHTTP does the same to a server, which must go on serving.
func TestLimitsOfHTTP(t *testing.T) {
	begin(t)
	counts := newTally(t)
	play(t, "serve", func(r *round) {
		w := harness.New(r)
		w.OK("ensure", "--agent", "a", longLease)
		server := serve(r, w, w.Shell(capped+"exec deadbolt serve --bind gate.sock"), "gate.sock")
		dial := func() net.Conn {
			conn, err := net.Dial("unix", w.Path("gate.sock"))
			r.must(err)
			r.Cleanup(func() { conn.Close() })
			r.must(conn.SetDeadline(time.Now().Add(harness.Patience)))
			return conn
		}
		const head = "POST /admit HTTP/1.1\r\nX-Deadbolt-Token: " + operatorToken + "\r\n"
		for _, c := range []struct{ start, forEver, refusal string }{
			{head + "Content-Length: 65536\r\n\r\n", " ", `(?s)^HTTP/1.1 413 .*65,?536`},
			{head + "Content-Length: 1000000000000\r\n\r\n", " ", `(?s)^HTTP/1.1 413 .*65,?536`},
			{head, "Name: value\r\n", `(?s)^HTTP/1.1 431 .*65,?536`},
			{"POST /", "a", `(?s)^HTTP/1.1 431 .*65,?536`},
			{head, "", `(?s)^HTTP/1.1 408 .*5 ?s`},
		} {
			conn := dial()
			go func() {
				_, err := io.WriteString(conn, c.start)
				for more := strings.Repeat(c.forEver, 4096); err == nil && more != ""; {
					_, err = io.WriteString(conn, more)
				}
			}()
			if reply, _ := bufio.NewReader(conn).ReadString('}'); !regexp.MustCompile(c.refusal).MatchString(reply) {
				r.Fatalf("%q and then %q: got %q, want %s", c.start, c.forEver, reply, c.refusal)
			}
			counts.add("inputs")
		}
		for range 4200 {
			fmt.Fprint(dial(), "P")
			counts.add("connections left hanging")
		}
		if !callerOf(operator(r, w, "gate.sock", "a"))("after") {
			r.Fatalf("the server no longer serves: %s", server.Stderr())
		}
		server.Signal(syscall.SIGTERM)
		server.Wait().Exits(0)
	})
}
