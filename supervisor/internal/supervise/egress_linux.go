package supervise

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine/sockets"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/egress"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

// proxyVariable holds the address of a confined tree's proxy, also while the
// network is free. A nested run that has destinations then finds it.
const proxyVariable = "DEADBOLT_PROXY"

// egressService makes a confined tree's connections, and is its proxy. A run
// inside such a tree only points its job to that proxy.
func (s *supervision) egressService() (proxy service, err error) {
	inside := confine.Inside()
	if !inside && s.Confinement() == nil {
		return proxy, nil
	}
	free, err := s.reach(s.work, protocol.Reach{Run: s.ID, Host: policy.UnknownDest})
	if err != nil {
		return proxy, err
	}
	address := os.Getenv(proxyVariable)
	if !inside {
		n := &network{supervision: s}
		proxy.serve, err = n.open()
		address = n.broker.Proxy.String()
	}
	proxy.variables = []string{proxyVariable + "=" + address}
	if !free.Allowed && address != "" {
		proxy.variables = append(proxy.variables, egress.Variables(address)...)
	}
	return proxy, err
}

// A network is the [sockets.Policy] of a confined tree.
type network struct {
	*supervision
	broker      sockets.Broker
	supervisors []string // the addresses of this one and of those above
	told        memo[string]
}

func (n *network) open() (task, error) {
	above, err := registry.Candidates()
	if err != nil {
		return nil, err
	}
	n.broker.Policy, n.broker.Specs, n.broker.User = n, n.confinementsOf, n.Exec.User
	for _, c := range append(slices.Collect(above), registry.Candidate{Socket: n.entry.GateSocket()}) {
		folder, err := filepath.EvalSymlinks(filepath.Dir(c.Socket))
		if err == nil {
			c.Socket = filepath.Join(folder, filepath.Base(c.Socket))
		}
		n.supervisors = append(n.supervisors, registry.Addresses(c.Socket)...)
	}
	filter := &n.Exec.Step.Filter
	filter.Rules, filter.Uninterrupted = append(filter.Rules, sockets.Rules()...), true
	if err := n.broker.Trap(n.trap); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("open the run's proxy: %w", err)
	}
	n.broker.Proxy = listener.Addr().(*net.TCPAddr).AddrPort()
	for _, variable := range n.Exec.Env { // the user's own proxy is the one that the job would have had
		name, value, _ := strings.Cut(variable, "=")
		if slices.Contains([]string{"http_proxy", "https_proxy", "no_proxy"}, strings.ToLower(name)) {
			os.Setenv(name, value)
		}
	}
	proxy := &egress.Proxy{Identify: n.identify, Upstream: http.ProxyFromEnvironment}
	return func(context.Context) error { return proxy.Serve(n.work, listener) }, nil
}

func (n *network) Free(who procgroup.Identity) bool { return n.lists(who, policy.UnknownDest) }

func (n *network) lists(who procgroup.Identity, host string) bool {
	// A job that is being stopped keeps a free network, as it would without confinement.
	a, _ := n.reach(context.Background(), protocol.Reach{Process: who, Host: host}) // doubt refuses
	return a.Allowed
}

// Admit takes a connection that goes round the proxy for one to ADDRESS:PORT, so
// that a listed host does not cover it. Programs never use a proxy for loopback, though.
func (n *network) Admit(who procgroup.Identity, proto string, to netip.AddrPort) error {
	host, advice := to.String(), "Only HTTP and HTTPS leave this run, through the proxy in HTTPS_PROXY, which also looks up names"
	if proto == "tcp" && to.Addr().IsLoopback() && to.Port() != 53 {
		advice = "That server is not the job's own"
		if n.lists(who, to.Addr().String()) {
			host = to.Addr().String()
		}
	}
	err := n.admit(n.work, protocol.Reach{Process: who, Protocol: proto, Host: host})
	if err != nil && n.work.Err() != nil {
		n.tell(who, err.Error())
	} else if err != nil {
		n.tell(who, err.Error()+". "+advice)
	}
	return err
}

func (n *network) admit(ctx context.Context, q protocol.Reach) error {
	a, err := n.reach(ctx, q)
	switch {
	case n.work.Err() != nil:
		a.Why = "the run is being stopped"
	case err != nil:
		a.Why = "the gate cannot decide: " + err.Error()
	case a.Allowed:
		return nil
	}
	return fmt.Errorf("%s to %.300s is denied: %s", strings.ToUpper(q.Protocol), q.Host, a.Why)
}

func (n *network) Grants(who procgroup.Identity, address string) bool {
	return slices.Contains(n.supervisors, address) ||
		!slices.ContainsFunc(n.confinementsOf(who.PID), func(spec *confine.Spec) bool { return !spec.Grants(address) })
}

func (n *network) Refused(who procgroup.Identity, address string) {
	// The C library tries these for every name or user that it looks up, and does without them.
	for _, expected := range []string{"/run/nscd/", "/run/systemd/userdb/", "/run/systemd/resolve/", "/var/lib/sss/pipes/nss"} {
		if strings.Contains(address, expected) {
			return
		}
	}
	line := "the socket " + address + " is not the job's own, so --confine denies it"
	if filepath.IsAbs(address) {
		line += "; --write with its path allows it"
	}
	n.tell(who, line)
}

func (*network) Introduce(who procgroup.Identity, address string) string {
	return registry.Alias(who, address)
}

// tell says once to each process why it was refused, since an errno cannot.
func (n *network) tell(who procgroup.Identity, why string) {
	key := who.String() + why
	if !n.told.has(key) {
		n.told.add(key)
		n.broker.Tell(who, "deadbolt: "+admission.Printable(why))
	}
}

// A proxyClient is a process that has connected to the proxy.
type proxyClient struct {
	*network
	who procgroup.Identity
	run string
}

func (n *network) identify(conn net.Conn) egress.Client {
	who, ours := n.broker.Caller(conn)
	if !ours {
		return nil
	}
	// The connection may outlive the process. If its run is unknown now, each request asks again.
	a, _ := n.reach(n.work, protocol.Reach{Process: who})
	return proxyClient{n, who, a.Run}
}

func (c proxyClient) Admit(ctx context.Context, proto, host string) error {
	granted := proto == "https" && (slices.Contains(c.AgentHosts, host) || agents.Needs(c.who, host, c.InstalledAgents))
	return c.admit(ctx, protocol.Reach{Run: c.run, Process: c.who, Protocol: proto, Host: host, Granted: granted})
}

// AwaitEnd has to look only for a nested run. The end of our own ends the proxy.
func (c proxyClient) AwaitEnd(ctx context.Context) {
	for c.run != c.ID && protocol.Sleep(ctx, protocol.SafetyNet/2) {
		a, _ := c.reach(ctx, protocol.Reach{Run: c.run, Process: c.who, Protocol: "https", Granted: true}) // which leaves no record
		if a.Over {
			return
		}
	}
	<-ctx.Done()
}

func (c proxyClient) Owns(to netip.AddrPort) bool { return c.broker.Owns(c.who.PID, to) }

func (c proxyClient) Tell(why string) { c.tell(c.who, why) }
