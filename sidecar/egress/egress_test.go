package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A listed client may reach the hosts on its list, until it is paused.
type listed struct {
	mu     sync.Mutex
	hosts  []string
	paused bool
}

func (l *listed) Admit(_ context.Context, _, host string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.paused || !slices.Contains(l.hosts, host) {
		return errors.New(host + " is denied")
	}
	return nil
}

func (*listed) Owns(netip.AddrPort) bool     { return false }
func (*listed) AwaitEnd(ctx context.Context) { <-ctx.Done() }
func (*listed) Tell(string)                  {}

// resolving returns a resolver that gives every name one IPv4 address, and asks no server.
func resolving(address string) *net.Resolver {
	answer := func(conn net.Conn) {
		defer conn.Close()
		query := make([]byte, 514) // its length, a header, and a name followed by a type and a class
		n, _ := conn.Read(query)
		end := 14 + strings.IndexByte(string(query[14:n]), 0) + 5
		reply := append([]byte{0, 0, query[2], query[3], 0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[14:end]...)
		if query[end-3] == 1 {
			reply[9] = 1
			reply = append(append(reply, 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4), netip.MustParseAddr(address).AsSlice()...)
		}
		reply[1] = byte(len(reply) - 2)
		_, _ = conn.Write(reply)
	}
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go answer(ours)
		return theirs, nil
	}}
}

// start serves p for one client, with every name on loopback, and returns its address.
func start(ctx context.Context, t *testing.T, p *Proxy, client Client) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p.Identify, p.Resolver = func(net.Conn) Client { return client }, resolving("127.0.0.1")
	go p.Serve(ctx, listener) //nolint:errcheck // the requests tell
	return listener.Addr().String()
}

// origin answers with what it was asked, and returns its port.
func origin(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "<%s %s %s [%s]>", r.Host, r.RequestURI, body, r.Header.Get("Proxy-Authorization")+r.Header.Get("X-Forwarded-For"))
	}))
	t.Cleanup(server.Close)
	return server.URL[strings.LastIndex(server.URL, ":"):]
}

func dial(t *testing.T, proxy, send string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", proxy)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_, _ = io.WriteString(conn, strings.ReplaceAll(send, "\n", "\r\n"))
	return conn.(*net.TCPConn)
}

func expect(t *testing.T, from io.Reader, parts ...string) {
	t.Helper()
	got, _ := io.ReadAll(from)
	for _, part := range parts {
		if !strings.Contains(string(got), part) {
			t.Errorf("want %q in:\n%s", part, got)
		}
	}
}

func TestRequestsAreCarriedOrRefused(t *testing.T) {
	t.Parallel()
	port := origin(t)
	open := start(t.Context(), t, &Proxy{}, &listed{hosts: []string{"a.test", "127.0.0.1"}})
	nameOnly := start(t.Context(), t, &Proxy{}, &listed{hosts: []string{"a.test"}})
	for _, c := range []struct{ proxy, request, status, text string }{
		{open, "POST http://a.test:P/x?a;b HTTP/1.0\nHost: b.test\nContent-Length: 2\n\nhi", "200", "<a.test:P /x?a;b hi []>"},
		{open, "GET http://a.test:P/ HTTP/1.0\nProxy-Authorization: x\n\n", "200", "[]>"},
		{open, "GET http://A.Test.:P/ HTTP/1.0\n\n", "200", "<A.Test.:P /"},
		{open, "GET http://[::ffff:127.0.0.1]:P/ HTTP/1.0\n\n", "200", "<"},
		{open, "CONNECT a.test:P HTTP/1.1\n\nGET /early HTTP/1.0\n\n", "200", "/early"},
		{open, "GET http://a.test@b.test:P/ HTTP/1.0\nHost: a.test\n\n", "403", "deadbolt: b.test is denied"},
		{open, "CONNECT b.test:P HTTP/1.1\nHost: a.test\n\n", "403", "b.test is denied"},
		{nameOnly, "GET http://a.test:P/ HTTP/1.0\n\n", "403", "a.test leads to an address that is not public: 127.0.0.1 is denied"},
		{nameOnly, "CONNECT a.test:P HTTP/1.1\n\n", "403", "not public"},
		{open, "GET / HTTP/1.0\nHost: a.test\n\n", "400", "this is a proxy"},
		{open, "CONNECT a.test HTTP/1.1\n\n", "400", "this is a proxy"},
		{open, "GET ftp://a.test/ HTTP/1.0\n\n", "400", "this is a proxy"},
		{start(t.Context(), t, &Proxy{}, nil), "GET http://a.test:P/ HTTP/1.0\n\n", "403", "only the processes of its run"},
	} {
		expect(t, dial(t, c.proxy, strings.ReplaceAll(c.request, ":P", port)), " "+c.status+" ", strings.ReplaceAll(c.text, ":P", port))
	}
}

func TestAPauseKeepsATunnelAndTheEndClosesIt(t *testing.T) {
	t.Parallel()
	ctx, kill := context.WithCancel(t.Context())
	client := &listed{hosts: []string{"127.0.0.1"}}
	proxy, connect := start(ctx, t, &Proxy{}, client), "CONNECT 127.0.0.1"+origin(t)+" HTTP/1.1\n\n"
	kept, closed := dial(t, proxy, connect), dial(t, proxy, connect)
	for _, conn := range []net.Conn{kept, closed} {
		line, _ := bufio.NewReader(conn).ReadString('\n')
		expect(t, strings.NewReader(line), " 200 ")
	}
	client.mu.Lock()
	client.paused = true
	client.mu.Unlock()
	expect(t, dial(t, proxy, connect), " 403 ")

	_, _ = io.WriteString(kept, "GET /late HTTP/1.1\r\nHost: x\r\n\r\n")
	_ = kept.CloseWrite() // the answer must still come
	expect(t, kept, "/late")
	kill()
	if _, err := closed.Read(make([]byte, 1)); err == nil {
		t.Error("the tunnel outlives the proxy")
	}
}

func TestTheUsersOwnProxyCarriesWhatIsAdmitted(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.0 200 OK\r\n\r\n<%s %s %s>", r.Method, r.RequestURI, r.Header.Get("Proxy-Authorization"))
	}))
	defer upstream.Close()
	through := func(scheme string, hosts ...string) string {
		address := &url.URL{Scheme: scheme, Host: upstream.Listener.Addr().String(), User: url.UserPassword("a", "b")}
		return start(t.Context(), t, &Proxy{Upstream: http.ProxyURL(address)}, &listed{hosts: hosts})
	}
	const connect = "CONNECT a.test:443 HTTP/1.1\n\n"
	proxy := through("http", "a.test", "127.0.0.1")
	expect(t, dial(t, proxy, connect), "<CONNECT a.test:443 Basic YTpi>")
	expect(t, dial(t, proxy, "GET http://a.test/x HTTP/1.0\n\n"), "<GET http://a.test/x Basic YTpi>")
	expect(t, dial(t, through("http"), connect), " 403 ")
	expect(t, dial(t, through("http", "a.test"), connect), " 403 ", "not public")
	expect(t, dial(t, through("socks5", "a.test", "127.0.0.1"), connect), " 502 ", "http:// or https://")
}

func TestConnectionsThatAskNothingAreLimitedToo(t *testing.T) {
	t.Parallel()
	proxy := start(t.Context(), t, &Proxy{}, nil)
	for range 2 * MaxOpen {
		dial(t, proxy, "")
	}
	if answer, _ := io.ReadAll(dial(t, proxy, "GET / HTTP/1.0\n\n")); len(answer) > 0 {
		t.Errorf("one more was served: %s", answer)
	}
}

func TestInternalAddresses(t *testing.T) {
	t.Parallel()
	for want, addresses := range map[bool]string{
		true: "127.0.0.2 ::1 0.0.0.0 0.1.2.3 :: 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 " +
			"fe80::1 fd00::1 100.64.0.1 224.0.0.1 240.0.0.1 64:ff9b::a00:1 ::a00:1 ::ffff:0:a00:1 2002:a00:1:: 2001::1",
		false: "203.0.113.1 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::cb00:7101 2002:cb00:7101::",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if internal(netip.MustParseAddr(address)) != want {
				t.Errorf("internal(%s) is %v", address, !want)
			}
		}
	}
}
