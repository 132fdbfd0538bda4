//go:build campaign && linux

package campaign

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// TestMidConnection stops a confined job that keeps uploading to a listed server
// and to one that is not: through a tunnel, through the proxy, and directly.
func TestMidConnection(t *testing.T) {
	playMidway(t, sized(15, 750), func(m *midway) {
		var uploads, late atomic.Int64
		receive := func(_ http.ResponseWriter, r *http.Request) {
			uploads.Add(1)
			if strings.HasPrefix(r.URL.Path, "/late") {
				late.Add(1)
			}
			_, _ = io.Copy(io.Discard, r.Body) // the stop cuts some
		}
		listed, unlisted := m.serve("127.0.0.2", receive), m.serve("127.0.0.3", receive)
		m.run([]string{"--confine", "--dest", "127.0.0.2"}, uploader, listed.Addr().String(), unlisted.Addr().String())
		m.silent(listed)
		recorded := slices.ContainsFunc(m.facts(), func(f fact) bool { return f.allows(policy.Connection) })
		switch {
		case unlisted.accepted.Load() > 0:
			m.r.Fatalf("a server that is not listed was reached")
		case late.Load() > 0:
			m.r.Fatalf("%d connections were made during the stop", late.Load())
		case listed.accepted.Load() > 0 && !recorded:
			m.r.Fatalf("a server was reached, and the evidence does not say so")
		case m.line.Heard() > 0 && m.means != "deadline" && m.formed && m.fault == "none" && uploads.Load() == 0:
			m.r.Fatalf("the listed server was never reached")
		}
		m.counts.sum("uploads", int(uploads.Load()))
		m.counts.sum("connections tried during the stop", strings.Count(m.w.Read("work/notes"), "late"))
	})
}

var uploader = harness.NewRole("uploader", func(args []string) int {
	proxy := os.Getenv("DEADBOLT_PROXY")
	return work(args[0] == "true", func(d deed) {
		note(d.name)
		route, host := []string{"tunnel", "proxy", "direct"}[d.kind%3], args[1+d.kind/3%2]
		address, target := proxy, "/"+d.name
		if route == "direct" {
			address = host
		}
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return
		}
		defer conn.Close()
		replies := bufio.NewReader(conn)
		switch route {
		case "proxy":
			target = "http://" + host + target
		case "tunnel":
			fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\n\r\n", host)
			status, _ := replies.ReadString('\n')
			if _, _ = replies.ReadString('\n'); !strings.Contains(status, " 200 ") {
				return
			}
		}
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nTransfer-Encoding: chunked\r\n\r\n", target, host)
		for n := 0; err == nil && (d.lasting || n < 4); n++ {
			time.Sleep(time.Millisecond)
			_, err = io.WriteString(conn, "4\r\ndata\r\n")
		}
		fmt.Fprint(conn, "0\r\n\r\n")
		_, _ = replies.ReadString('\n') // the server's own account is what counts
	})
})
