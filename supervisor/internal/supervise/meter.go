package supervise

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/meter"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// metering is the tree's one model meter. In a run that is not metered itself,
// it starts to listen when a nested run needs it.
type metering struct {
	meter.Meter
	// listen returns the meter's address. The first call hands the listener to opened.
	listen func() (string, error)
	opened chan net.Listener
	// address is what listen has returned, for those who must not start it.
	address atomic.Value
}

// meterService serves the meter if this supervisor has the store, and otherwise
// opens the run's account with the one that does.
func (s *supervision) meterService() (service, error) {
	if s.gate.Store == nil {
		return service{}, s.joinMeter()
	}
	m := &s.metering
	m.Ledger, m.Caller, m.opened = ledger{s}, s.meterCaller, make(chan net.Listener, 1)
	m.listen = sync.OnceValues(func() (string, error) {
		listener, err := s.meterListener()
		if err != nil {
			return "", fmt.Errorf("open the model meter: %w", err)
		}
		m.address.Store(listener.Addr().String())
		m.opened <- listener
		return listener.Addr().String(), nil
	})
	serve := func(ctx context.Context) error {
		select {
		case listener := <-m.opened:
			return m.Serve(ctx, listener)
		case <-ctx.Done():
			return nil
		}
	}
	if s.Meter == nil {
		return service{serve: serve}, nil
	}
	_, err := m.listen()
	if err == nil {
		err = s.openAccount(s.work, []string{s.ID}, s.Meter.Account, nil)
	}
	return service{serve: serve}, err
}

func (s *supervision) meterListener() (net.Listener, error) {
	if s.Meter == nil {
		return meter.Listen()
	}
	defer s.Meter.Close()
	return net.FileListener(s.Meter.Listener)
}

func (s *supervision) openAccount(ctx context.Context, lineage []string, account meter.Account, fence meter.Fence) error {
	err := s.metering.Open(ctx, lineage, account, fence)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { s.metering.Close(lineage[0]) })
	return s.gate.Store.Supervision().SetMetered(ctx, lineage[0], "")
}

// joinMeter keeps a nested run's account open until the run is to stop, or this process dies.
func (s *supervision) joinMeter() error {
	if s.Meter == nil {
		return nil
	}
	call, err := protocol.DialParent(s.work, s.Enclosing, protocol.Request{Meter: &protocol.MeterRequest{Open: &s.Meter.Account}})
	if err == nil {
		_, err = call.Receive()
	}
	return err
}

// answerMeter serves a process inside the run caller.
func (s *supervision) answerMeter(
	conn net.Conn, link *launch.Link, caller string, req *protocol.MeterRequest,
) (r protocol.MeterReply, err error) {
	m := &s.metering
	if req.Progress {
		return protocol.MeterReply{Progress: m.Progress(caller)}, nil
	}
	if req.Gap != "" {
		return r, s.gate.Store.Supervision().SetMetered(s.work, caller, req.Gap)
	}
	r.Address, err = m.listen()
	if err != nil || req.Open == nil && req.Upstream == "" {
		return r, err
	}
	lineage, err := s.gate.Store.Supervision().Lineage(s.work, caller)
	if err != nil {
		return r, err
	}
	if req.Open == nil {
		r.URL, err = m.Route(caller, r.Address, req.Name, req.Upstream, s.fence(conn, lineage))
		return r, err
	}
	peer, err := registry.Peer(conn)
	if err != nil || !s.peers.isNested(peer) { // the job itself is held to its own run's destinations
		return r, errors.New("only the supervisor of a nested run can have it metered")
	}
	ctx, cancel := context.WithCancel(s.work)
	defer cancel()
	err = s.openAccount(ctx, lineage, *req.Open, s.fence(conn, lineage[1:]))
	if err == nil && link.Send(protocol.Reply{Version: protocol.Version}) == nil {
		_ = conn.SetDeadline(time.Time{}) // if it is closed, the read says so
		defer context.AfterFunc(s.work, func() { conn.Close() })()
		_ = link.Receive(new(protocol.Request)) // until it hangs up
	}
	return r, err
}

// fence holds the upstreams that a confined process names to the destinations of the runs.
func (s *supervision) fence(conn net.Conn, runs []string) meter.Fence {
	if !s.isConfined(conn) {
		return nil
	}
	var lists [][]string
	for _, id := range runs {
		run, err := s.gate.Store.Run(s.work, id)
		if err != nil || run.Policy.Dest != nil { // an unread list allows nothing
			lists = append(lists, run.Policy.Dest)
		}
	}
	if lists == nil {
		return nil
	}
	return func(host string) bool {
		return !slices.ContainsFunc(lists, func(list []string) bool { return !policy.MatchesDest(list, host) })
	}
}

// meterCaller gives the process that dialled conn its run, and then ours, whose
// account serves a nested run that has none.
func (s *supervision) meterCaller(conn net.Conn) meter.Caller {
	from, to := conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort()
	dialer, found := procgroup.Find(s.peers.record.Tree()).Dialer(from, to, s.JobUID())
	if !found {
		return meter.Caller{}
	}
	run, _ := s.peers.traceProcess(dialer)
	if run == "" {
		return meter.Caller{}
	}
	return meter.Caller{Runs: []string{run, s.ID}, Settings: agents.HiddenSettings(dialer)}
}

// noteGap records that some of the run's model spend may be missing. The report says so too.
func (s *supervision) noteGap(gap string) {
	ctx, cancel := context.WithTimeout(context.Background(), settlePatience)
	defer cancel()
	if s.gate.Store != nil {
		_ = s.gate.Store.Supervision().SetMetered(ctx, s.ID, gap)
	} else {
		_, _ = protocol.CallParent(ctx, s.Enclosing, protocol.Request{Meter: &protocol.MeterRequest{Gap: gap}})
	}
}

// modelProgress returns a number that changes while the run uses a model.
func (s *supervision) modelProgress() int64 {
	if s.gate.Store != nil || s.Meter == nil {
		return s.metering.Progress(s.ID)
	}
	r, err := protocol.CallParent(s.work, s.Enclosing, protocol.Request{Meter: &protocol.MeterRequest{Progress: true}})
	if err != nil { // what is unknown is not taken for idle
		return time.Now().UnixNano()
	}
	return r.Meter.Progress
}

// A ledger is the store as the meter sees it. A request is a chore from its
// reservation on, so the run's end is recorded only once it is settled.
type ledger struct{ s *supervision }

func (l ledger) Reserve(ctx context.Context, run string, estimate func() admission.Estimate) (admission.Decision, error) {
	l.s.chores.RLock()
	d, err := l.s.gate.Store.Supervision().Unless(l.s.work).Reserve(ctx, run, estimate)
	if err != nil || !d.Allowed {
		l.s.chores.RUnlock()
	}
	return d, err
}

// settlePatience is how long a store that is away may hold up the run's end.
const settlePatience = 2 * time.Second

func (l ledger) Settle(run, callID string, used admission.Usage) {
	defer l.s.chores.RUnlock()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(l.s.work, func() { time.AfterFunc(settlePatience, cancel) })()
	_ = l.s.gate.Store.Supervision().Settle(ctx, run, callID, used) // else the reservation stands, as an estimate
}
