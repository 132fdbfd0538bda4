// Package postgres keeps the gate's store on a PostgreSQL server that many
// hosts share.
//
// A change locks the row of each root run that it touches, and takes two round
// trips: one to lock and load, one to write and commit. Each is a single
// message of the simple protocol. That needs no state on the server, so it
// passes any pooler, and a host that is cut off cannot leave the server waiting
// in mid-request, where no timeout would free its locks.
package postgres

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Each of the first three limits outlasts the one before, so that a writer
// outwaits a holder that has vanished, and is not taken for cut off meanwhile.
const (
	holdLimit   = 1500 * time.Millisecond // the server ends a writer that is silent for so long
	lockLimit   = 2 * time.Second         // one wait for a lock
	answerLimit = 3 * time.Second         // one round trip
	bulkLimit   = time.Minute             // one round trip that grows with the store
	pauseLimit  = 5 * time.Second         // holdLimit for a reader, or a writer of many runs
)

// Config describes a store.
type Config struct {
	URL         string
	Connections int // the most that are open at once
	LockWait    time.Duration
	UseReserve  bool // the first connection may be one of the server's last, and waits for one
	// Now replaces the server's clock, unless it is nil.
	Now func() store.Time
}

// Store implements store.Store.
type Store struct {
	cfg     Config
	name    string // safe to show
	server  *pgconn.Config
	turns   chan struct{} // a token for each connection in use
	routine chan struct{} // taken before a turn, so that urgent callers queue only behind each other
	open    atomic.Int32  // connections, with those that are being opened
	begun   atomic.Bool   // Open has succeeded
	served  atomic.Int64  // calls that the server has seen through

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup // counts borrowed connections too

	mu      sync.Mutex
	idle    []*conn           // the last used is last
	down    error             // why calls fail at once, while the server is silent
	queues  map[string][]*job // by run; an entry, even an empty one, has serve running
	topics  map[string]*topic
	tending bool      // tend is running
	reading int64     // the server's clock
	readAt  time.Time // when that reading arrived
}

// Open connects, and makes or upgrades the schema if need be.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	address, err := ParseAddress(cfg.URL)
	if err != nil {
		return nil, err
	}
	s := &Store{
		cfg: cfg, name: address.String(), queues: map[string][]*job{}, topics: map[string]*topic{},
		turns: make(chan struct{}, cfg.Connections), routine: make(chan struct{}, cfg.Connections),
	}
	s.server, err = configure(cfg.URL, address)
	if err != nil {
		return nil, err
	}
	s.server.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) { s.notify(n.Channel) }
	s.life, s.end = context.WithCancel(context.Background())
	if err := s.with(ctx, store.Urgent, func(c *conn) error { return prepare(ctx, c) }); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.begun.Store(true)
	return s, nil
}

// Close ends the watches, and waits for the calls under way.
func (s *Store) Close() error {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.background.Wait()
	s.dropIdle()
	return nil
}

// View implements store.Store.
func (s *Store) View(ctx context.Context, read func(store.Reader) error) error {
	return s.with(ctx, store.Routine, func(c *conn) error {
		r, err := s.newReader(ctx, c, "REPEATABLE READ READ ONLY", pauseLimit)
		if err != nil {
			return err
		}
		before := r.loads
		err = read(r)
		if f := faultOf(err); f != nil && r.loads > before {
			f.final = true // read has seen rows, and is not to see them twice
		}
		return err
	})
}

// Settled implements store.Store. Whoever draws a number holds a lock on the
// sequence until the end of the transaction, so it waits for those that do now.
func (s *Store) Settled(ctx context.Context) (seq int64, err error) {
	const writers = `SELECT array_agg(virtualtransaction) FROM pg_locks
		WHERE relation='deadbolt.numbers'::regclass AND mode='RowExclusiveLock'
		AND database=(SELECT oid FROM pg_database WHERE datname=current_database())`
	err = s.with(ctx, store.Routine, func(c *conn) error {
		rows, err := c.query(ctx, answerLimit, "SELECT last_value FROM deadbolt.numbers WHERE is_called;"+writers)
		if err != nil || len(rows) < 2 {
			return err
		}
		seq, rows = rows[0].integer(0)+block-1, rows[1:]
		for nap := time.Millisecond; !rows[0].null(0); nap = min(2*nap, 50*time.Millisecond) {
			time.Sleep(nap)
			rows, err = c.query(ctx, answerLimit, bind(writers+" AND virtualtransaction=ANY(?)", rows[0].text(0)))
			if err != nil {
				return err
			}
		}
		return nil
	})
	return seq, err
}

// setClock notes a reading of the server's clock.
func (s *Store) setClock(ms int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reading, s.readAt = ms, time.Now()
}

// clock returns the server's time by a recent reading, or 0 if there is none.
func (s *Store) clock() int64 {
	const recent = 2 * time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	// Of this host's two clocks, only the one that can be set counts sleep.
	age := time.Since(s.readAt)
	if age > recent || time.Since(s.readAt.Round(0)) > recent {
		return 0
	}
	return s.reading + age.Milliseconds()
}
