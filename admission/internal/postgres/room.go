package postgres

import (
	"context"
	"fmt"
	"time"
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

// shrink keeps a turn out of use for a while, so that callers queue for the
// connections that are open and do not all ask for another.
func (s *Store) shrink() {
	s.background.Go(func() {
		s.nap(crowdedFor)
		<-s.turns
	})
}
