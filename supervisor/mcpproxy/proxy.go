// Package mcpproxy puts a stdio MCP server behind the gate.
//
// [Serve] starts the server as an owned tree, admits each tools/call, and passes
// every allowed message on byte for byte. It is the whole of deadbolt mcp-proxy.
package mcpproxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

// exitWait is how long a server has to exit once its input has ended. With the
// default grace after it, the tree is gone before the official clients, at 4 s,
// send SIGKILL to the proxy.
const exitWait = time.Second

// Config describes a proxy.
type Config struct {
	// Run is the server's command and its run. The proxy sets its Stdin and
	// Stdout. Unless it attaches to a run it needs a tool list, its own or that
	// of the run that this process is inside. With nothing to narrow that run
	// by, the proxy joins it.
	Run supervisor.Config
	// Grants names the tools whose calls are admitted as exact actions.
	Grants map[string]Grant
	// In and Out lead to the client. In may be left with a read pending.
	In, Out *os.File
	// Version is told to clients when the proxy answers for a stopped server.
	Version string
	// Warn, if set, hears of failures that the proxy outlives.
	Warn func(error)
}

// Serve runs the proxy until the client hangs up, the server ends by itself or
// ctx ends, and returns once the server's tree is gone. The end of the run
// stops the server, but not the proxy, which then denies every call.
//
// Errors have the code mcp_spawn if the server cannot be started, and mcp_exit
// if it fails or is lost.
func Serve(ctx context.Context, cfg Config) error {
	if cfg.Warn == nil {
		cfg.Warn = func(error) {}
	}
	way, err := chooseGate(ctx, &cfg.Run)
	if err != nil {
		return err
	}
	defer way.Close()
	in := io.NopCloser(cfg.In)
	if local, ok := way.(embedded); !ok || local.Paths().Shared() { // a gate that answers over a socket
		if in, err = pollInput(cfg.In); err != nil {
			return err
		}
		defer in.Close()
	}

	s := &session{Config: cfg}
	clientGone, hangUp := context.WithCancel(context.Background())
	defer hangUp()
	s.clientGone = clientGone.Done()
	s.relay = &relay{
		checkpoint: &checkpoint{gate: way, run: cfg.Run.ID, grants: cfg.Grants, warn: cfg.Warn},
		client:     sink{file: cfg.Out, broken: hangUp},
		identity:   mcpwire.Identity{Name: "deadbolt", Version: cfg.Version},
		lobby:      newLobby(),
		ended:      make(chan struct{}),
	}
	listen := sync.OnceFunc(func() {
		go func() {
			defer hangUp()
			lines := mcpwire.NewReader(in, MaxMessage)
			defer lines.Close()
			s.relay.readClient(ctx, lines)
			s.relay.held.close()
		}()
		go watchAbandoned(clientGone, cfg.Out, hangUp)
	})
	if cfg.Run.Attach && !s.awaitRun(ctx, listen) {
		return nil
	}
	if err := s.start(ctx); err != nil {
		return err
	}
	if s.relay.lobby.hello == nil {
		s.relay.leaveLobby()
	} else {
		go s.relay.leaveLobby() // it waits for the server, whose output supervise reads
	}
	listen()

	if s.job != nil {
		if code, err := s.supervise(ctx); err != nil || code == serverExited {
			return err
		}
	}
	select {
	case <-s.clientGone:
	case <-ctx.Done():
	}
	return nil
}

// session is one proxy's lifetime.
type session struct {
	Config
	relay      *relay
	clientGone <-chan struct{}

	job        *supervisor.Job // nil if the server was not started
	output     serverOutput
	serverShut chan struct{} // closed when the server stops reading or writing
	shut       func()
}

// start starts the server. If the run that it should join cannot be joined,
// it leaves the relay denying, and no error.
func (s *session) start(ctx context.Context) error {
	stdin, toServer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdin.Close()
	fromServer, stdout, err := os.Pipe()
	if err != nil {
		return errors.Join(err, toServer.Close())
	}
	defer stdout.Close()

	s.serverShut = make(chan struct{})
	s.shut = sync.OnceFunc(func() { close(s.serverShut) })
	s.relay.server.file, s.relay.server.broken, s.output.file = toServer, s.shut, fromServer
	s.Run.Stdin, s.Run.Stdout, s.Run.NoRunEnv = stdin, stdout, true
	s.Run.Hooks = supervisor.NoHooks // as in "claude mcp serve", the proxy is the gate
	if s.job, err = supervisor.Start(context.WithoutCancel(ctx), s.Run); err == nil {
		s.relay.stopping = s.job.Stopping()
		s.relay.checkpoint.run = s.job.ID()
		if s.Run.Attach {
			s.relay.checkpoint.checkToolList(ctx)
		} else if outer, ok := s.relay.checkpoint.gate.(*sidecar.Client); ok {
			// A child run is asked about at its parent's socket, which outlives it.
			outer.AdmissionToken = s.job.Client().AdmissionToken
		}
		return nil
	}

	toServer.Close()
	fromServer.Close()
	if _, ok := errors.AsType[*procgroup.StartError](err); ok {
		return &admission.Error{Code: "mcp_spawn", Message: err.Error(), Err: err}
	}
	refusal, ok := errors.AsType[*admission.Error](err)
	if !ok || !s.Run.Attach {
		return err
	}
	s.Warn(fmt.Errorf("the server was not started, and every call will be denied: %w", err))
	s.relay.stopping = s.relay.ended
	s.relay.end(string(refusal.Code))
	return nil
}

// supervise relays the server's output until its tree is gone, and ends the
// server when nobody is left to use it. It returns what judge does.
func (s *session) supervise(ctx context.Context) (code string, err error) {
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		defer s.shut()
		lines := mcpwire.NewReader(&s.output, MaxMessage)
		defer lines.Close()
		s.relay.readServer(lines)
	}()

	select {
	case <-s.clientGone:
	case <-s.serverShut:
	case <-s.job.Stopping():
	case <-ctx.Done():
	}
	s.relay.server.file.Close()
	forced := false
	select {
	case <-s.job.Stopping():
	case <-ctx.Done():
		s.job.Stop(supervisor.Signalled)
	case <-time.After(exitWait):
		forced = true
		s.job.Stop(supervisor.Completed)
	}
	s.relay.held.close()
	report, unconfirmed := s.job.Wait()

	s.output.finish()
	answered := make(chan struct{})
	code, failure := s.judge(report, forced)
	go func() {
		defer close(answered)
		<-relayed
		s.output.file.Close()
		s.relay.end(code)
		s.relay.held.running.Wait()
	}()
	select {
	case <-answered:
	case <-ctx.Done():
		select { // a client that has signalled us may no longer be reading
		case <-answered:
		case <-time.After(exitWait):
		}
	}
	return code, cmp.Or(unconfirmed, failure)
}

// judge turns the way the server ended into the code for later calls and, if
// the proxy should now fail, an error.
func (s *session) judge(report supervisor.Report, forced bool) (code string, err error) {
	failed := func(how string) (string, error) {
		return serverExited, &admission.Error{Code: serverExited, Message: "the server " + how}
	}
	switch report.Reason {
	case supervisor.Completed:
		if !forced && report.ExitCode != 0 {
			return failed(fmt.Sprintf("exited with status %d; its own messages are above", report.ExitCode))
		}
		return serverExited, nil
	case supervisor.Signalled:
		return serverExited, nil
	case supervisor.SupervisorLost, supervisor.GuardLost:
		return failed("was stopped, because its supervisor was lost")
	case supervisor.DeadlinePassed, supervisor.LeaseExpired:
		code = string(report.Reason)
	default:
		code = string(admission.CodeKilled)
	}
	s.Warn(fmt.Errorf("run %s has ended (%s), so its server was stopped and every call will be denied", report.ID, report.Reason))
	return code, nil
}
