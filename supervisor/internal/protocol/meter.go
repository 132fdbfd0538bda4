package protocol

import (
	"net"
	"os"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/meter"
)

// Meter is the plan of a metered run. A tree has one meter, in the supervisor
// that has the store, and a nested run opens its account there.
type Meter struct {
	// Address is where the meter listens.
	Address string
	Account meter.Account
	// Listener is bound early, because the agents' settings name its port. It is nil in a nested run.
	Listener   *os.File `json:"-"`
	ListenerFD int
}

// Route is [meter.Account.Route].
func (m *Meter) Route(name, upstream string) string {
	return m.Account.Route(m.Address, name, upstream)
}

// Close lets go of this process's copy of the listener, if there is one.
func (m *Meter) Close() {
	if m != nil && m.Listener != nil {
		m.Listener.Close()
	}
}

// Refuse hangs up on whoever dials a meter whose supervisor is gone, until done is
// called. The port stays taken, so that the job's keys reach nobody else.
func (m *Meter) Refuse() (done func()) {
	if m == nil || m.Listener == nil {
		return func() {}
	}
	listener, err := net.FileListener(m.Listener)
	if err != nil {
		return func() {} // they wait, until the grace is over
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	return func() { listener.Close() }
}

// A MeterRequest is about the caller's run. With no field set, it asks for the meter's address.
type MeterRequest struct {
	// Open is acknowledged, and the account is then served until the connection closes.
	Open *meter.Account `json:",omitzero"`
	// Upstream asks for a route to it, called Name.
	Name, Upstream string `json:",omitzero"`
	Progress       bool   `json:",omitzero"`
	// Gap says what went round the meter.
	Gap string `json:",omitzero"`
}

// A MeterReply answers a [MeterRequest].
type MeterReply struct {
	Address, URL string
	Progress     int64
}
