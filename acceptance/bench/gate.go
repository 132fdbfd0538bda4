package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
)

func init() { register("gate", benchGate) }

func benchGate(b *B) {
	b.Part(benchGateOverTCP)
	b.Part(benchGateOverUnix)
	b.Part(benchGateEmbedded)
	b.Part(benchGateTrees)
}

func benchGateOverTCP(b *B) {
	store := newGateStore(b)
	ours, opa := store.serve(freePort(b)).asking(store.worker("worker")), serveOPA(b, freePort(b))

	b.Compare(Row{Measure: "admission, TCP, 1 connection, median by wrk", Peer: "OPA", Target: AtMostTimes(0.75)}, 7,
		ours.wrk(store.World), opa.wrk(store.World))
	calls := inBlocks(b, 40, 500, ours.keptCall(), opa.keptCall())
	reportCalls(b, "admission, TCP, 1 connection, p99", "OPA", calls, 99, AtMostTimes(2))

	const burst = 10_000
	bursts := b.Interleave(10, ours.burst(32, burst), opa.burst(32, burst))
	b.Report(Row{
		Measure: "admissions, TCP, 32 connections", Unit: PerSecond, Figure: burst / bursts[0].Median(),
		Peer: "OPA", PeerFigure: burst / bursts[1].Median(), Target: AtLeastTimes(2.5),
	})

	reportCalls(b, "admission, TCP, a new connection each", "OPA", inBlocks(b, 10, 300, ours.freshCall, opa.freshCall), 50, Target{})
}

func benchGateOverUnix(b *B) {
	store := newGateStore(b)
	worker := store.worker("worker")
	ours, opa := store.serve(store.Path("gate.sock")).asking(worker), serveOPA(b, store.Path("opa.sock"))
	client := &sidecar.Client{Address: ours.address, AdmissionToken: worker.Secret}
	b.Cleanup(func() { client.Close() })

	calls := inBlocks(b, 20, 500, ours.keptCall(), opa.keptCall(), admitCall(b, client.Admit, worker.Request))
	reportCalls(b, "admission, Unix socket", "OPA", calls, 50, Target{})
	reportCalls(b, "admission, Unix socket, Go client", "OPA", []Samples{calls[2], calls[1]}, 50, Target{})
	reportCalls(b, "admission, Unix socket, a new connection each", "OPA", inBlocks(b, 10, 300, ours.freshCall, opa.freshCall), 50,
		Target{})
}

// gateStore is a world whose store the benchmark also has open.
type gateStore struct {
	*harness.World
	gate *admission.Gate
	b    *B
}

func newGateStore(b *B) *gateStore {
	w := b.World()
	gate, err := admission.Open(context.Background(), admission.Options{Paths: admission.Paths{DB: w.DB, Events: w.Events}, TTL: time.Hour})
	b.Must(err)
	b.Cleanup(func() { gate.Close() })
	return &gateStore{w, gate, b}
}

// The policy and the call that every measure uses. gateRego is the same for OPA.
var gateTools, gateDests = []string{"read", "write", "fetch"}, []string{"api.example.com", "example.org"}

const gateCall = `{"agent_id":%q,"tool":"fetch","dest":"api.example.com"}`

// gateWorker is a call, and the credential of its run.
type gateWorker struct {
	admission.Request
	Secret string
}

// admits makes the call in this process, with the check of its credential.
func (s *gateStore) admits(w gateWorker) func() {
	return admitCall(s.b, s.gate.As(w.Secret).Admit, w.Request)
}

// worker makes a root run under that policy, and returns its call.
func (s *gateStore) worker(id string) gateWorker {
	_, err := s.gate.Issue(context.Background(), id, admission.Lease{Deadline: time.Now().Add(time.Hour)})
	s.b.Must(err)
	return s.limit(id)
}

func (s *gateStore) limit(id string) gateWorker {
	s.b.Must(s.gate.SetPolicy(context.Background(), id, admission.Policy{Tools: gateTools, Dest: gateDests}))
	_, secret, err := s.gate.IssueCredential(context.Background(), admission.RoleAdmission, id, id, time.Hour)
	s.b.Must(err)
	return gateWorker{admission.Request{Run: id, Tool: "fetch", Dest: &gateDests[0]}, secret}
}

func (s *gateStore) serve(address string) endpoint {
	s.Setenv("DEADBOLT_TOKEN", "unused")
	return awaitEndpoint(s.b, s.Start("serve", "--bind", address), address)
}

// endpoint is a server, with one request and what its reply must hold. Both
// servers are driven by this one client.
type endpoint struct {
	b                *B
	network, address string
	request, want    []byte
	answered         *atomic.Int64
}

func awaitEndpoint(b *B, server *harness.Process, address string) endpoint {
	e := endpoint{b: b, network: "tcp", address: address, answered: new(atomic.Int64)}
	if address[0] == '/' {
		e.network = "unix"
	}
	server.Until("the server to listen", func() bool {
		conn, err := net.Dial(e.network, address)
		return err == nil && conn.Close() == nil
	})
	return e
}

func freePort(b *B) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	b.Must(err)
	defer listener.Close()
	return listener.Addr().String()
}

func (e endpoint) asking(call gateWorker) endpoint {
	return e.posting("/admit", "X-Deadbolt-Admission: "+call.Secret+"\r\n", fmt.Sprintf(gateCall, call.Run), `"decision":"allow"`)
}

func (e endpoint) posting(path, header, body, want string) endpoint {
	e.request = fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: localhost\r\n%sContent-Type: application/json\r\n"+
		"Content-Length: %d\r\n\r\n%s", path, header, len(body), body)
	e.want = []byte(want)
	return e
}

func (e endpoint) dial() (net.Conn, *bufio.Reader) {
	conn, err := net.Dial(e.network, e.address)
	e.b.Must(err)
	return conn, bufio.NewReader(conn)
}

func (e endpoint) call(conn net.Conn, in *bufio.Reader) {
	_, err := conn.Write(e.request)
	e.b.Must(err)
	reply, err := http.ReadResponse(in, nil)
	e.b.Must(err)
	defer reply.Body.Close()
	if body, err := io.ReadAll(reply.Body); err != nil || !bytes.Contains(body, e.want) {
		e.b.Fatalf("%s replied %s %s: %v", e.address, reply.Status, body, err)
	}
	e.answered.Add(1)
}

// keptCall returns a function that calls over one connection.
func (e endpoint) keptCall() func() {
	conn, in := e.dial()
	e.b.Cleanup(func() { conn.Close() })
	e.call(conn, in)
	return func() { e.call(conn, in) }
}

func (e endpoint) freshCall() {
	conn, in := e.dial()
	defer conn.Close()
	e.call(conn, in)
}

// burst times that many calls, made as fast as that many connections can.
func (e endpoint) burst(connections, calls int) Trial {
	callers := make([]func(), connections)
	for i := range callers {
		callers[i] = e.keptCall()
	}
	return func() time.Duration {
		start := time.Now()
		inParallel(connections, calls, func(worker, _ int) { callers[worker]() })
		return time.Since(start)
	}
}

// inParallel calls f once for each job.
func inParallel(workers, jobs int, f func(worker, job int)) {
	var next atomic.Int64
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			for job := int(next.Add(1)); job <= jobs; job = int(next.Add(1)) {
				f(worker, job-1)
			}
		})
	}
	running.Wait()
}

func admitCall(b *B, admit func(context.Context, admission.Request) (admission.Decision, error), request admission.Request) func() {
	return func() {
		if decision, err := admit(context.Background(), request); !decision.Allowed {
			b.Fatalf("%s was denied %s: %v", request.Run, decision.Code, err)
		}
	}
}

// inBlocks times every call of each function. They take turns a block at a time
// and not a call at a time, so that each meets its own background work.
func inBlocks(b *B, rounds, block int, calls ...func()) []Samples {
	samples, trials := make([]Samples, len(calls)), make([]Trial, len(calls))
	for i, call := range calls {
		trials[i] = func() time.Duration {
			for range block {
				start := time.Now()
				call()
				samples[i] = append(samples[i], time.Since(start))
			}
			return 0
		}
	}
	b.Interleave(rounds, trials...)
	for i := range samples {
		samples[i] = samples[i][block:] // the round of warming up
	}
	return samples
}

func reportCalls(b *B, measure, peer string, samples []Samples, percentile float64, target Target) {
	b.Report(Row{
		Measure: measure, Unit: Seconds, Figure: samples[0].Percentile(percentile),
		Peer: peer, PeerFigure: samples[1].Percentile(percentile), Target: target,
	})
}
