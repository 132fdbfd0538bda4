// Package mcpproxy puts a stdio MCP server behind the gate.
//
// [Serve] is the whole of deadbolt mcp-proxy. It starts the server as a
// supervised tree, asks the gate about each tools/call, and passes every allowed
// message on byte for byte. A denied call gets a tool result that tells the model
// why. [Config] says which run the server belongs to, and [ReadGrants] reads the
// grants of the tools whose calls are admitted as exact actions.
package mcpproxy

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
)

// exitWait is how long a server has to exit once its input has ended, if it has
// no call in flight. It also bounds the last writes to a client that has gone.
const exitWait = time.Second

// Config describes a proxy.
type Config struct {
	// Run is the server's command and its run. The proxy sets its Stdin and
	// Stdout. Unless it attaches to a run it needs a tool list, its own or that
	// of the run that this process is inside. With nothing to narrow that run
	// by, the proxy joins it.
	Run supervisor.Config
	// Applied is the policy that the caller has given an attached run for this
	// server alone. Like Run.Policy, it is checked against the server's tools.
	Applied admission.Policy
	// Grants names the tools whose calls are admitted as exact actions.
	Grants map[string]Grant
	// In and Out lead to the client. In may be left with a read pending.
	In, Out *os.File
	// Version is told to clients when the proxy answers for a stopped server.
	Version string
	// Warn, if set, hears of failures that the proxy outlives, one at a time.
	// The proxy does not wait for it, and drops warnings while it is stuck.
	Warn func(error)
}

// Validate refuses the settings of a run that a proxy could not honour.
func (c Config) Validate() error {
	switch {
	case c.Run.Attach && hasOwnSettings(c.Run):
		return errors.New("a run that exists (--agent) is followed as it is, so it takes no limit, name or label here; use 'deadbolt policy'")
	case c.Run.Detach || c.Run.Restart != supervisor.Restart{}:
		return errors.New("an MCP server belongs to its client, so it cannot be detached or restarted")
	}
	c.Run.Hooks = supervisor.NoHooks
	return c.Run.Validate()
}

// proxy moves messages between one client and one server. One goroutine reads
// each side, so neither direction waits for the other.
type proxy struct {
	Config
	gate           sidecar.Gate
	parent         *control.ParentRun // nil outside a run
	await          func(context.Context, policy.Call, admission.Decision) (admission.Decision, error)
	dir            string // the server's folder
	warnings       chan error
	client, server lineWriter
	inFlight       inFlight
	held           []heldCall // only the client's reader uses it
	absence        absence
	hidden         hiddenTools
	rulesSeen      sync.Once       // see pointOutRules
	ownRequests    sync.Map        // idKey to chan []byte, for the requests that the proxy itself makes of the server
	checkedTools   map[string]bool // see checkLimits; only the client's reader uses it

	// The proxy does not exit before the client's messages have had their answers.
	handling sync.Mutex     // locked while one is being handled
	holding  sync.WaitGroup // counts the held calls; added to under handling

	clientGone latch // its input has ended, or nobody reads its output
	inputRead  latch // every line of its input has been dealt with
	ready      latch // the server has started and had its handshake, or never will

	// forwarding ends when nothing more may go to the server.
	forwarding    context.Context
	endForwarding context.CancelCauseFunc
	stopping      <-chan struct{} // the job's, which closes a moment before forwarding ends

	ended   latch  // the server is gone, and all its output has been passed on
	endCode string // why; set before ended
}

// Serve runs the proxy until the client hangs up, the server ends by itself or
// ctx ends, and returns once the server's tree is gone. The end of the run
// stops the server, but not the proxy, which then denies every call.
//
// An [*admission.Error] has the code mcp_spawn if the server cannot be started,
// bad_request if a limit names none of its tools, and mcp_exit if it fails, is
// lost, or is stopped with a call unanswered after the client has hung up.
func Serve(ctx context.Context, cfg Config) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	p := &proxy{Config: cfg, clientGone: newLatch(), inputRead: newLatch(), ready: newLatch(), ended: newLatch()}
	p.dir, _ = filepath.Abs(cfg.Run.Dir) // rules allow for an unknown one
	err := p.connect(ctx)
	if p.gate != nil {
		defer p.gate.Close()
	}
	if err != nil {
		return err
	}
	p.await = p.gate.Await
	defer p.startWarnings()()
	defer p.clientGone.set()
	p.client = lineWriter{out: cfg.Out, broken: func(error) { p.clientGone.set() }}
	p.forwarding, p.endForwarding = context.WithCancelCause(ctx)
	defer p.endForwarding(nil)

	listen := sync.OnceFunc(func() {
		go p.readClient(ctx)
		go p.watchClient()
	})
	if p.Run.Attach && !p.awaitRun(ctx, listen) {
		return nil
	}
	server, err := p.startServer(ctx)
	if err != nil {
		return err
	}
	go p.repeatHandshake()
	listen()

	if server != nil {
		code, err := p.supervise(ctx, server)
		if err != nil || code == serverExited {
			return err
		}
	}
	select {
	case <-p.clientGone.done:
	case <-ctx.Done():
	}
	return nil
}

// startWarnings passes warnings on from a goroutine of their own, since standard
// error may be a pipe that nobody reads. The result waits briefly for the last.
func (p *proxy) startWarnings() (flush func()) {
	p.warnings = make(chan error, 64)
	flushed := make(chan struct{})
	go func() {
		defer close(flushed)
		var last string
		for err := range p.warnings {
			if err == nil {
				return
			}
			if p.Warn != nil && err.Error() != last { // an outage fails every call alike
				last = err.Error()
				p.Warn(err)
			}
		}
	}()
	return func() {
		go func() { p.warnings <- nil }()
		select {
		case <-flushed:
		case <-time.After(exitWait):
		}
	}
}

func (p *proxy) warn(err error) {
	select {
	case p.warnings <- err:
	default:
	}
}

// A latch is an event that happens once, however often it is set.
type latch struct {
	done <-chan struct{}
	set  func()
}

func newLatch() latch {
	done := make(chan struct{})
	return latch{done, sync.OnceFunc(func() { close(done) })}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
