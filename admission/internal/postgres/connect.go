package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	dialLimit  = 2 * time.Second
	loginLimit = 5 * time.Second // unless the URL has connect_timeout
	// ackLimit is how long sent data may go unacknowledged. It finds a dead
	// network sooner than answerLimit can, which must allow for a busy server.
	ackLimit = time.Second
)

var (
	errStandby    = errors.New("the server is read-only, as a standby is; name the primary")
	errUnanswered = errors.New("the login was accepted, but no query is answered, as when a pooler has given all its connections " +
		"to the server away; " + poolByTransaction)
)

// configure turns a URL into pgx's settings, with safer defaults.
func configure(url string, address Address) (*pgconn.Config, error) {
	if address["hostaddr"] != "" {
		url = withParameter(url, "host", address["host"])
	}
	server, err := pgconn.ParseConfig(url)
	if err == nil && address["sslmode"] == "" && leavesHost(server, address) {
		server, err = pgconn.ParseConfig(withParameter(url, "sslmode", "verify-full"))
	}
	if err == nil {
		err = takeClientSettings(server)
	}
	if e, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		e.ConnString = ""
		_, cause, _ := strings.Cut(e.Error(), ": ")
		err = errors.New(cause)
	}
	if err != nil {
		return nil, fmt.Errorf("the settings for %s cannot be used: %w; check DEADBOLT_DB and the PG* variables", address, err)
	}
	server.ConnectTimeout = cmp.Or(server.ConnectTimeout, loginLimit)
	server.RuntimeParams["client_encoding"] = "UTF8"
	server.ValidateConnect = greet
	return server, nil
}

func withParameter(address, name, value string) string {
	address, separator := strings.TrimRight(address, "?&"), "?"
	if strings.Contains(address, "?") {
		separator = "&"
	}
	return address + separator + name + "=" + url.QueryEscape(value)
}

func leavesHost(server *pgconn.Config, address Address) bool {
	remote := func(host string) bool {
		ip, _ := netip.ParseAddr(host)
		return !strings.HasPrefix(host, "/") && host != "localhost" && !ip.IsLoopback()
	}
	if address["hostaddr"] != "" {
		return slices.ContainsFunc(strings.Split(address["hostaddr"], ","), remote)
	}
	leaves := remote(server.Host)
	for _, other := range server.Fallbacks {
		leaves = leaves || remote(other.Host)
	}
	return leaves
}

func dial(ctx context.Context, network, address string, probes net.KeepAliveConfig) (net.Conn, error) {
	c, err := (&net.Dialer{Timeout: dialLimit, KeepAlive: -1, KeepAliveConfig: probes}).DialContext(ctx, network, address)
	if tcp, ok := c.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = limitAckWait(int(fd)) }) // without it, answerLimit applies
		}
	}
	return c, err
}

// pooledKey marks, in a connection's custom data, that it goes to a pooler.
const pooledKey = "pooled"

// greet refuses a standby, so that pgx tries the URL's next host. It knows a
// pooler by the process id, which a pooler has to invent at the login.
func greet(ctx context.Context, pg *pgconn.PgConn) error {
	results, err := pg.Exec(ctx, "SELECT pg_backend_pid(),current_setting('transaction_read_only')").ReadAll()
	if pgconn.Timeout(err) {
		return errUnanswered
	}
	if err != nil {
		return err
	}
	answer := row(results[0].Rows[0])
	if answer.text(1) == "on" {
		return errStandby
	}
	pg.CustomData()[pooledKey] = answer.integer(0) != int64(pg.PID())
	return nil
}

// connect opens a connection, and says whether the store has others. A gate that
// has lost its only one may have it back, however full the server is.
func (s *Store) connect(ctx context.Context) (c *conn, extra bool, err error) {
	extra = s.open.Add(1) > 1
	// pgx limits the login at each address, but not the search for them.
	login, cancel := context.WithTimeout(ctx, s.server.ConnectTimeout*time.Duration(2+len(s.server.Fallbacks)))
	defer cancel()
	pg, err := pgconn.ConnectConfig(login, s.server)
	if err != nil {
		s.open.Add(-1)
		return nil, extra, newFault(err)
	}
	c = &conn{pg: pg, pooled: pg.CustomData()[pooledKey] == true, channels: map[string]bool{}, open: &s.open}
	if extra || !s.begun.Load() && !s.cfg.UseReserve {
		err = c.checkRoom(ctx)
		if err == nil && c.pooled && !s.begun.Load() {
			err = c.checkPooling(login, s.server)
		}
		if err != nil {
			c.close()
			return nil, extra, err
		}
	}
	return c, extra, nil
}
