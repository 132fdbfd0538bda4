package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// reserve is how many of the last connections are left for a stop, or else a
	// quarter of a small limit.
	reserve = 5
	// crowdedFor is how long a gate makes do without a connection that it was refused.
	crowdedFor = time.Second
	// knockEvery is the least pause between attempts to get into a full server.
	knockEvery = 50 * time.Millisecond

	moreConnections = "; each run holds one connection, so put PgBouncer in front of the server, or raise "

	poolByTransaction = "set pool_mode = transaction in PgBouncer, or use the server's own URL"
)

// limits gives each limit on this login: its name, its value and its use, with
// this connection. Every role may see the user and the database of every session.
const limits = `WITH used AS (SELECT datid, usesysid FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL)
	SELECT 'max_connections', current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
		- coalesce(current_setting('reserved_connections',true)::int,0), (SELECT count(*) FROM used)
	UNION ALL SELECT 'the CONNECTION LIMIT of the role', rolconnlimit, (SELECT count(*) FROM used WHERE usesysid=r.oid)
		FROM pg_roles r WHERE rolname=session_user AND rolconnlimit>0
	UNION ALL SELECT 'the CONNECTION LIMIT of the database', datconnlimit, (SELECT count(*) FROM used WHERE datid=d.oid)
		FROM pg_database d WHERE datname=current_database() AND datconnlimit>0`

// checkRoom returns a fault if c is one of the last connections to be had. Two
// that are opened together count each other, so no race gets past it.
func (c *conn) checkRoom(ctx context.Context) error {
	if c.pooled {
		return nil // it holds none of the server's, and the pooler's limit cannot be read
	}
	rows, err := c.query(ctx, answerLimit, limits)
	if f := faultOf(err); f != nil && f.state == insufficientPrivilege {
		return nil // this server hides its sessions
	}
	if err != nil {
		return err
	}
	for _, r := range rows {
		limit, used := r.integer(1), r.integer(2)
		if kept := min(reserve, limit/4); used > limit-kept {
			return &fault{full: true, text: fmt.Sprintf("%d of %d connections are in use, and the last %d are kept for halt and kill",
				used-1, limit, kept) + moreConnections + r.text(0)}
		}
	}
	return nil
}

// checkPooling refuses a pooler that gives each client a connection to the server for
// as long as it stays. Runs would take them all, and a halt would wait behind them.
//
// No pooler tells its mode. But only under that one do two clients that take turns
// never share a server process, and never change theirs.
func (c *conn) checkPooling(ctx context.Context, server *pgconn.Config) error {
	const turns = 32
	pg, err := pgconn.ConnectConfig(ctx, server)
	if err != nil {
		if f := newFault(err); !f.full {
			return f
		}
		return nil // it cannot be told, and c is the last client to get in
	}
	defer pg.Close(ctx)
	clients := [2]*conn{c, {pg: pg}}
	var backends [2]int64
	for turn := range turns {
		rows, err := clients[turn%2].query(ctx, answerLimit, "SELECT pg_backend_pid()")
		if err != nil {
			return err
		}
		before := backends[turn%2]
		backends[turn%2] = rows[0].integer(0)
		if backends[0] == backends[1] || before != 0 && before != backends[turn%2] {
			return nil
		}
	}
	return &fault{text: "the pooler is in session mode, in which runs would take all its connections and lock halt and kill out; " +
		poolByTransaction}
}

// shrink keeps a turn out of use for a while, so that callers queue for the
// connections that are open and do not all ask for another.
func (s *Store) shrink() {
	s.background.Go(func() {
		s.nap(crowdedFor)
		<-s.turns
	})
}
