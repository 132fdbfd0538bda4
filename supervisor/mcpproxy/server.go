package mcpproxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// serverExited is the code for a server that ended while its run was live.
const serverExited = "mcp_exit"

// A server is the job that runs the MCP server, with the proxy's ends of its streams.
type server struct {
	*supervisor.Job
	stdin  *os.File // the server's own end, which the job needs for its stop
	input  serverInput
	output serverOutput
}

// startServer returns neither a server nor an error if the run to attach to is
// over. The proxy then denies every call.
func (p *proxy) startServer(ctx context.Context) (*server, error) {
	stdin, toServer, err := socketPair()
	if err != nil {
		return nil, err
	}
	fromServer, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, stdin.Close(), toServer.Close())
	}
	defer stdout.Close()

	run := p.Run
	run.Stdin, run.Stdout, run.CutInput, run.NoRunEnv = stdin, stdout, true, true
	run.Hooks = supervisor.NoHooks // a coding agent that serves MCP is gated here
	job, err := supervisor.Start(context.WithoutCancel(ctx), run)
	if err == nil {
		input := serverInput{file: toServer, clientInput: p.In, patience: exitWait + p.grace()}
		p.server = lineWriter{out: input, broken: p.endForwarding}
		p.stopping = job.Stopping()
		if run.IdleTimeout != 0 { // The supervisor must see a held call, or it would take the wait for idleness.
			p.await = job.Client().Await
		}
		outer, far := p.gate.(*sidecar.Client)
		if run.Attach {
			p.warnOfNoToolList(ctx)
		} else if far { // A child run is asked about at its parent's socket, which outlives it.
			outer.AdmissionToken = job.Client().AdmissionToken
		}
		return &server{Job: job, stdin: stdin, input: input, output: serverOutput{file: fromServer}}, nil
	}

	stdin.Close()
	toServer.Close()
	fromServer.Close()
	if _, ok := errors.AsType[*procgroup.StartError](err); ok {
		return nil, &admission.Error{Code: "mcp_spawn", Message: err.Error(), Err: err}
	}
	refusal, ok := errors.AsType[*admission.Error](err)
	if !ok || !run.Attach {
		return nil, err
	}
	p.warn(fmt.Errorf("the server was not started, and every call will be denied: %w", err))
	p.endForwarding(nil)
	p.end(string(refusal.Code))
	return nil, nil
}

func (p *proxy) grace() time.Duration { return max(0, cmp.Or(p.Run.Grace, supervisor.DefaultGrace)) }

// supervise passes on the server's output until its tree is gone, and stops the
// server when nobody is left to use it. It returns the code for later calls, and
// an error if the proxy should now fail.
func (p *proxy) supervise(ctx context.Context, s *server) (code string, err error) {
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		defer p.endForwarding(nil)
		defer s.output.file.Close()
		p.readServer(&s.output)
	}()
	select {
	case <-p.clientGone.done:
	case <-p.forwarding.Done():
	case <-s.Stopping():
	}
	p.endForwarding(nil)
	s.input.file.Close()
	forced := p.stopServer(ctx, s, relayed)
	report, unconfirmed := s.Wait()
	s.stdin.Close()
	s.output.finish()
	code, failure := p.judge(report, forced)
	if warning := report.Warning(); warning != "" {
		p.warn(errors.New(warning))
	}
	if failure != nil {
		for _, line := range report.Advice() {
			p.warn(errors.New(line))
		}
	}
	if report.OnStop != nil && !report.OnStop.OK {
		p.warn(errors.New("--on-stop failed: " + report.OnStop.Error))
	}

	cutOff := make(chan int, 1)
	go func() {
		<-relayed
		calls := p.end(code)
		if inputEnded(p.In) { // the lines that are still unread need their answers too
			<-p.inputRead.done
		}
		p.handling.Lock()
		p.holding.Wait()
		p.handling.Unlock()
		cutOff <- calls
	}()
	// A client that has signalled us may no longer be reading.
	abandon := newLatch()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(exitWait, abandon.set) })()
	select {
	case <-abandon.done:
	case calls := <-cutOff:
		if forced && calls > 0 {
			text := fmt.Sprintf("the server was stopped with %d of its calls unanswered; a longer --grace gives them more time", calls)
			failure = &admission.Error{Code: serverExited, Message: text}
		}
	}
	return code, cmp.Or(unconfirmed, p.refusal(), failure)
}

// stopServer gives a server whose input has ended some time to exit, and the grace
// on top of that while it works on a call. It reports whether the time ran out.
func (p *proxy) stopServer(ctx context.Context, s *server, relayed <-chan struct{}) (forced bool) {
	limit := time.Now().Add(exitWait + p.grace())
	if errors.Is(context.Cause(p.forwarding), os.ErrDeadlineExceeded) { // it has had that time, and read nothing
		limit = time.Now()
	}
	for wait := exitWait; ; wait = 20 * time.Millisecond {
		select {
		case <-s.Stopping():
			return false
		case <-ctx.Done():
			s.Stop(outcome.Signalled)
			return false
		case <-time.After(wait):
		}
		if !p.inFlight.hasCalls() || isClosed(relayed) || time.Now().After(limit) {
			s.Stop(outcome.Completed)
			return true
		}
	}
}

// judge turns the way that the server ended into the results of supervise.
func (p *proxy) judge(report supervisor.Report, forced bool) (code string, err error) {
	failed := func(how string) (string, error) {
		return serverExited, &admission.Error{Code: serverExited, Message: "the server " + how}
	}
	switch report.Reason {
	case outcome.Completed:
		if !forced && report.ExitCode != 0 {
			return failed(fmt.Sprintf("exited with status %d; its own messages are above", report.ExitCode))
		}
		return serverExited, nil
	case outcome.Signalled:
		return serverExited, nil
	case outcome.SupervisorLost, outcome.GuardLost:
		return failed("was stopped, because its supervisor was lost")
	case outcome.ParentDied:
		return failed("was stopped, because the process that started the proxy died")
	case outcome.DeadlinePassed, outcome.LeaseExpired:
		code = string(report.Reason)
	default:
		code = string(admission.CodeKilled)
	}
	p.warn(fmt.Errorf("run %s has ended (%s), so its server was stopped and every call will be denied", report.ID, report.Reason))
	return code, nil
}

// end notes why the server is gone, answers the requests that it left unanswered,
// and returns how many of them were calls. All its output must have been passed on.
func (p *proxy) end(code string) (calls int) {
	p.endCode = code
	p.ended.set()
	unanswered := p.inFlight.close()
	byTool := map[string]int64{}
	for _, r := range unanswered {
		if r.tool != "" {
			byTool[r.tool]++
			calls++
		}
	}
	if calls > 0 {
		p.record("the calls left unanswered", func(ctx context.Context) error { return p.gate.Unanswered(ctx, p.Run.ID, byTool) })
	}
	for _, r := range unanswered {
		p.client.send(outcomeUnknown(r, code))
	}
	return calls
}
