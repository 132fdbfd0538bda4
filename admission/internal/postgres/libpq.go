package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// takeClientSettings acts on the parameters of a URL that psql takes and pgx does
// not know. It would send them to the server, which refuses them.
func takeClientSettings(server *pgconn.Config) (err error) {
	take := func(name string) string {
		value := server.RuntimeParams[name]
		delete(server.RuntimeParams, name)
		return value
	}
	number := func(name, usual string) int {
		n, bad := strconv.ParseUint(cmp.Or(take(name), usual), 10, 31)
		if bad != nil {
			err = fmt.Errorf("%s must be a whole number", name)
		}
		return int(n)
	}
	probes := net.KeepAliveConfig{
		Enable:   number("keepalives", "1") != 0,
		Idle:     time.Duration(number("keepalives_idle", "0")) * time.Second,
		Interval: time.Duration(number("keepalives_interval", "0")) * time.Second,
		Count:    number("keepalives_count", "0"),
	}
	server.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		return dial(ctx, network, address, probes)
	}
	server.RuntimeParams["application_name"] = cmp.Or(take("application_name"), take("fallback_application_name"), "deadbolt")
	// These promise nothing that goes unmet: ackLimit is shorter, and only the primary will do.
	for _, name := range []string{"tcp_user_timeout", "load_balance_hosts", "sslcompression", "gsslib", "gssdelegation"} {
		take(name)
	}
	if !slices.Contains([]string{"", "disable", "prefer"}, take("gssencmode")) {
		err = errors.New("gssencmode must be disable or prefer, as deadbolt encrypts only with TLS")
	}
	return cmp.Or(err, useAddresses(server, take("hostaddr")))
}

// useAddresses connects to the given addresses, and keeps the hosts' names for TLS and the password file.
func useAddresses(server *pgconn.Config, list string) error {
	if list == "" {
		return nil
	}
	hosts := []string{server.Host}
	for _, other := range server.Fallbacks {
		hosts = append(hosts, other.Host)
	}
	hosts, addresses := slices.Compact(hosts), strings.Split(list, ",") // a host is tried with TLS and without
	byHost := map[string][]string{}
	for i, address := range addresses {
		_, err := netip.ParseAddr(address)
		if err != nil || len(hosts) != 1 && len(hosts) != len(addresses) {
			return errors.New("hostaddr must give one numeric address for each host")
		}
		host := hosts[i%len(hosts)]
		byHost[host] = append(byHost[host], address)
	}
	server.LookupFunc = func(_ context.Context, host string) ([]string, error) { return byHost[host], nil }
	return nil
}
