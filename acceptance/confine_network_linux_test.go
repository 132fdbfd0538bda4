package acceptance_test

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// A networkRig has a folder to be confined to, and a web server outside the run.
type networkRig struct {
	rig
	address, named string // of the server, the second by the name localhost
}

func newNetworkRig(t *testing.T, user harness.Option) networkRig {
	t.Parallel()
	needConfinement(t)
	r := networkRig{rig: rig{World: harness.New(t, user), t: t}}
	r.Mkdir("work")
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"} {
		r.Unsetenv(name)
		r.Unsetenv(strings.ToLower(name))
	}
	r.Setenv("DEADBOLT_LANDLOCK_ABI", "6")
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(server.Close)
	r.address = server.Listener.Addr().String()
	r.named = strings.Replace(r.address, "127.0.0.1", "localhost", 1)
	return r
}

func (r networkRig) confined(flags, script string) []string {
	return r.runSh("--confine --cwd work "+flags, script)
}

func (r networkRig) call(pairs ...string) string {
	return strings.Join(r.Play(networkCaller, pairs...), " ")
}

func TestAConfinedJobsOwnSocketsWork(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	r.OK(r.confined("--dest=", strings.Join(r.Play(ownSockets), " "))...).StdoutIs("").StderrIs("")
}

func TestTheNetworkIsFreeUntilAPolicyListsDestinations(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	try := r.call("tcp", r.address, "udp", r.address)
	run := r.Start(r.confined("--agent job", `echo "[$HTTPS_PROXY]"; `+try+"; "+awaitFile("go")+"; "+try)...).Await("connected\nconnected")
	r.OK("policy", "job", "--dest", "listed.test")
	r.Write("work/go", "")
	run.Wait().Exits(0).StdoutIs("[]\nconnected\nconnected\nEACCES\nECONNREFUSED\n").
		StderrHas("deadbolt: TCP to " + r.address + " is denied: it is not among the destinations of run job")
}

func TestTheProxyAdmitsListedHostsAndRecordsEachOnce(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	calls := r.call("get", r.named, "get", r.named, "get", "denied.test", "get", "denied.test", "tunnel", "other.test:443", "tcp", r.address)
	script := `[ "$HTTPS_PROXY" ] && ` + calls + "; deadbolt admit ls" // which needs no --offline-tools
	r.OK(r.confined("--agent job --dest localhost,127.0.0.1,::1 --max-calls 1", script)...).
		StdoutHas("200\n200\n403\n403\nHTTP/1.1 403 Forbidden\nclosed\nconnected\n").
		StderrIs("deadbolt: HTTP to denied.test is denied: it is not among the destinations of run job, which --dest lists\n" +
			"deadbolt: HTTPS to other.test is denied: it is not among the destinations of run job, which --dest lists\n")
	r.OK("show", "job").StdoutHas("denied.test", "other.test")
	if n := strings.Count(r.Read(r.Events), "denied.test"); n > 2 { // an attempt and a decision
		t.Errorf("the evidence names one host %d times", n)
	}
}

func TestADenialIsNotWrittenOverAScreenThatTheJobDraws(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	script := "stty -icanon; " + r.call("get", "drawn.test") + "; stty icanon; " + r.call("get", "plain.test")
	term := r.Terminal(r.Command(r.confined("--dest=", script)...))
	term.Expect("plain.test is denied")
	term.Process.Wait().Exits(0).Check(!strings.Contains(term.Screen(), "drawn.test"), "the screen shows %s", term.Screen())
}

func TestAListedNameDoesNotOpenAnInternalAddress(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	r.OK(r.confined("--dest localhost", r.call("get", r.named, "tunnel", r.named))...).
		StdoutIs("403\nHTTP/1.1 403 Forbidden\nclosed\n").StderrHas("localhost leads to an address that is not public")
}

func TestAKillClosesTunnelsBeforeTheGraceAndStrangersGetNone(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	script := `echo $DEADBOLT_PROXY >proxy; exec ` + r.call("tunnel", r.address)
	run := r.Start(r.confined("--agent job --grace 1h --dest 127.0.0.1", script)...).Await("200 Connection established")
	r.Sh("DEADBOLT_PROXY=" + r.Await("work/proxy") + " " + r.call("get", r.address)).StdoutIs("403\n")
	r.OK("kill", "job")
	run.Wait().Exits(exitStopped).StdoutHas("closed")
}

func TestAStrangerGainsNothingByAPortThatTheJobHad(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	r.Start(r.confined("--dest 127.0.0.1", `echo $DEADBOLT_PROXY >proxy; `+r.call("visit", "0")+" >visited; sleep 60")...)
	port, status, _ := strings.Cut(r.Await("work/visited"), " ")
	stranger := r.Sh("DEADBOLT_PROXY=" + r.Await("work/proxy") + " " + r.call("visit", port))
	stranger.StdoutIs(port+" 403\n").Check(status == "400", "the job itself got %s", status)
}

func TestAKillOfANestedRunClosesItsTunnels(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	script := "deadbolt run --agent inner --grace 1h -- " + r.call("tunnel", r.address) + "; echo outer goes on"
	run := r.Start(r.confined("--dest 127.0.0.1", script)...).Await("200 Connection established")
	r.OK("kill", "inner")
	run.Wait().Exits(0).StdoutHas("closed\nouter goes on")
}

func TestEachRunOfANestBindsItsOwnConnections(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	try := r.call("tcp", r.address, "get", r.address)
	const free, bound = "connected\n200\n", "EACCES\n403\n"
	inner := func(flags, script string) string { return "deadbolt run " + flags + " -- " + script }

	r.OK(r.confined("", inner("--dest a.test", try)+"; "+inner("--confine --dest a.test", try)+"; "+try)...).StdoutIs(bound + bound + free)
	r.OK(r.confined("--dest a.test", inner("--dest 127.0.0.1", try))...).StdoutIs(bound)
	r.OK(r.runSh("--dest a.test", inner("--confine --cwd work", try))...).StdoutIs(bound)
	r.OK(r.runSh("", inner("--confine --cwd work", "sh -c '"+inner("--dest a.test", try)+"; "+try+"'"))...).StdoutIs(bound + free)

	// The supervisor makes the connection to the gate too, which must still know who asks.
	r.OK(r.confined("", inner("--tools a", `sh -c 'deadbolt admit a && ! deadbolt admit b && echo held'`))...).StdoutHas("held")
	r.OK(r.confined("", inner("--dest a.test", `sh -c 'echo $HTTPS_PROXY'`))...).StdoutHas("http://127.0.0.1:")
}

func TestANestedConfinementKeepsFromTheOuterJobsSockets(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	inner := "deadbolt run --confine -- " + r.call("unix", "outer.sock", "listen", "inner.sock", "unix", "inner.sock")
	r.Write("work/nested", inner+"; deadbolt run -- "+r.call("unix", "outer.sock"))
	r.OK(r.confined("", r.call("listen", "outer.sock", "sh", "nested"))...).StdoutIs("listening\nEACCES\nlistening\nconnected\nconnected\n")
}

func TestTheMeterNeedsNoListing(t *testing.T) {
	r := newNetworkRig(t, harness.Unprivileged)
	script := `address=${ANTHROPIC_BASE_URL#http://}; ` + r.call("tcp", "${address%%/*}")
	r.OK(r.confined("--dest= --meter on", script)...).StdoutIs("connected\n")
}

func TestWriteGrantsASocketButNotAFolderOfThem(t *testing.T) {
	r := newNetworkRig(t, harness.Root)
	path := r.Path("daemons", "a.sock")
	r.Mkdir("daemons")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for _, open := range []string{r.Dir, r.Path("work"), r.Path("daemons"), path} {
		if err := os.Chmod(open, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(os.Chown(path, harness.Nobody, -1), os.Chmod(r.Path("tmp"), 0o777)); err != nil {
		t.Fatal(err)
	}
	r.OK(r.confined("--user nobody --write daemons", r.call("unix", path))...).StdoutIs("EACCES\n").StderrHas(path, "--write")
	r.OK(r.confined("--user nobody --write "+path, r.call("unix", path))...).StdoutIs("connected\n")

	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	file, _ := conn.(*net.UnixConn).File()
	defer file.Close()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || peer.Uid != harness.Nobody {
		t.Errorf("the daemon sees %+v (%v), and not the job's user", peer, err)
	}
	// Root's job has no capability that would open another user's socket.
	r.OK(r.confined("--write "+path, r.call("unix", path))...).StdoutIs("EACCES\n")
	// Nor does a job learn through the supervisor what a folder holds that it may not enter.
	r.Sh("mkdir -m 700 closed").Exits(0)
	r.OK(r.confined("--user nobody", r.call("unix", r.Path("closed", "missing")))...).StdoutIs("EACCES\n")
}
