package egress

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	dialLimit = 30 * time.Second
	// lookupLimit is short, because a network that needs a proxy often answers no lookup at all.
	lookupLimit = 2 * time.Second
)

// A route is the way to a host that has been admitted.
type route struct {
	client               Client
	protocol, host, port string
	literal              bool     // the host is an address
	upstream             *url.URL // nil for a direct connection
	resolver             *net.Resolver
}

func (r route) address() string { return net.JoinHostPort(r.host, r.port) }

// admit puts a request's host to its client's gate.
func (p *Proxy) admit(request *http.Request, client Client) (r route, err error) {
	r = route{client: client, protocol: cmp.Or(request.URL.Scheme, "https"), resolver: p.Resolver}
	r.host = strings.ToLower(strings.TrimSuffix(request.URL.Hostname(), "."))
	r.port = cmp.Or(request.URL.Port(), map[string]string{"http": "80", "https": "443"}[r.protocol])
	to, err := netip.ParseAddrPort(r.address())
	if err == nil {
		r.host, r.literal = to.Addr().Unmap().String(), true
		if client.Owns(to) {
			return r, nil
		}
	}
	ctx := context.WithoutCancel(request.Context())
	if err := client.Admit(ctx, r.protocol, r.host); err != nil {
		return r, refusal{err}
	}
	if p.Upstream == nil {
		return r, nil
	}
	r.upstream, err = p.Upstream(&http.Request{URL: &url.URL{Scheme: r.protocol, Host: r.address()}})
	if err != nil {
		return r, errUpstream // err may quote a password
	}
	if r.upstream == nil || r.literal {
		return r, nil
	}
	// The upstream proxy looks the name up for itself, and may know some that we do not.
	lookup, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	addresses, _ := r.resolver.LookupNetIP(lookup, "ip", r.host)
	for _, address := range addresses {
		if err := r.check(ctx, address); err != nil {
			return r, err
		}
	}
	return r, nil
}

// dial connects to the host or to the upstream proxy. It checks the very address
// that it connects to, so a name that changes its answer gains nothing.
func (r route) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialLimit, Resolver: r.resolver}
	if r.upstream == nil && !r.literal {
		dialer.ControlContext = func(ctx context.Context, _, address string, _ syscall.RawConn) error {
			to, err := netip.ParseAddrPort(address)
			if err != nil {
				return err
			}
			return r.check(ctx, to.Addr())
		}
	}
	return dialer.DialContext(ctx, network, address)
}

// check refuses an internal address that the host's name leads to, unless that is admitted too.
func (r route) check(ctx context.Context, address netip.Addr) error {
	address = address.Unmap().WithZone("")
	if !internal(address) {
		return nil
	}
	if err := r.client.Admit(ctx, r.protocol, address.String()); err != nil {
		return refusal{fmt.Errorf("%s leads to an address that is not public: %w", r.host, err)}
	}
	return nil
}

// internal reports whether an address belongs to this machine or to a network that it is in.
func internal(address netip.Addr) bool {
	in := func(prefix string) bool { return netip.MustParsePrefix(prefix).Contains(address) }
	switch {
	case in("64:ff9b::/96"): // NAT64 leads to the IPv4 address at its end
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	case in("2002::/16"): // and 6to4 to the one after its prefix
		address = netip.AddrFrom4([4]byte(address.AsSlice()[2:]))
	}
	others := []string{
		"0.0.0.0/8", "100.64.0.0/10", "240.0.0.0/4", "fec0::/10", // the networks of carriers, overlays and sites
		"192.0.0.0/24", "168.63.129.16/32", // the metadata services of clouds
		"::/8", "2001::/32", // other forms that carry an IPv4 address
	}
	return !address.IsGlobalUnicast() || address.IsPrivate() || slices.ContainsFunc(others, in)
}
