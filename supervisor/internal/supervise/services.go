package supervise

import (
	"cmp"
	"context"

	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// A service is one of a run's listeners. It listens before the command starts,
// and serves until the run is done.
type service struct {
	// variables tell the job how to reach it.
	variables []string
	// serve, if set, returns when its context ends. An error stops the run.
	serve task
}

// A task runs beside the loop.
type task = func(context.Context) error

// listen opens each of the run's services, and adds their variables to the job's
// environment. It returns the tasks of those that it opened, also with an error.
func (s *supervision) listen() (tasks []task, err error) {
	services := []func() (service, error){
		s.controlService,
		s.gateService,
		s.meterService,
		s.agentService,
		s.confineService,
		s.egressService,
		s.startsService,
		s.kernelService,
	}
	for _, open := range services {
		opened, err := open()
		if err != nil {
			return tasks, err
		}
		s.Exec.Env = protocol.SetEnv(s.Exec.Env, opened.variables...)
		if opened.serve != nil {
			tasks = append(tasks, opened.serve)
		}
	}
	return tasks, nil
}

// controlService takes stops and nested runs. It also opens the gate's socket and
// enters the run in the registry, whose files are kept together.
func (s *supervision) controlService() (control service, err error) {
	s.peers.record, err = registry.Publish(s.entry, s.JobUID(), s.gate.Store != nil)
	control.serve = func(ctx context.Context) error { return s.serveControl(ctx, s.peers.record.Control) }
	return control, err
}

// gateService answers the admissions of the run and of the runs nested in it. A
// nested run only passes on the address of the outermost one's.
func (s *supervision) gateService() (gate service, err error) {
	if !s.NoRunEnv {
		gate.variables = []string{"DEADBOLT_AGENT=" + s.ID, "DEADBOLT_SOCK=" + s.socket(), "DEADBOLT_ADMISSION_TOKEN=" + s.secret}
	}
	if s.gate.Store == nil {
		return gate, nil
	}
	// Calls are denied from the moment that a stop is decided, without waiting for the store.
	scope := &sidecar.Scope{Caller: s.peers.runOf, Stopping: s.work, ApprovalWait: s.peers.approvalWait, Pair: s.hooked.calls.Pair}
	server := sidecar.Server{Gate: s.gate.Store, Scope: scope}
	gate.serve = func(ctx context.Context) error { return server.Serve(ctx, s.peers.record.Gate) }
	return gate, nil
}

// socket returns where the run's processes ask for admission.
func (s *supervision) socket() string {
	return cmp.Or(s.Enclosing, s.recorder.Entry.GateSocket())
}
