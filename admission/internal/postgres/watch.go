package postgres

import (
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// pollEvery is how often a process with watchers asks for changes, if no
// connection of its own can listen for notices.
const pollEvery = 250 * time.Millisecond

// topic is the watchers of one tree, or of all. It is guarded by Store.mu.
type topic struct {
	root     string
	watchers map[chan struct{}]bool
	listener *conn
	known    bool  // it has been listened or polled for
	seen     int64 // the newest record at the last poll
}

// channelOf names a root's channel. An id may be longer than a channel's name.
func channelOf(root string) string { return "deadbolt_" + text.ShortHash(root) }

// Watch returns a channel that receives after each commit that wakes root, or
// with "" after each that wakes any. While the server is away it stays silent,
// and it receives once the server is back.
func (s *Store) Watch(ctx context.Context, root string) (<-chan struct{}, error) {
	name, notices := channelOf(root), make(chan struct{}, 1)
	s.mu.Lock()
	if s.life.Err() != nil {
		s.mu.Unlock()
		return nil, errClosed
	}
	t := s.topics[name]
	if t == nil {
		t = &topic{root: root, watchers: map[chan struct{}]bool{}}
		s.topics[name] = t
	}
	t.watchers[notices] = true
	known := t.known
	s.startTending()
	s.mu.Unlock()

	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(t.watchers, notices)
		if len(t.watchers) == 0 {
			delete(s.topics, name)
		}
	})
	if !known {
		s.catchUp(ctx)
		s.mu.Lock()
		t.known = true // if that failed, the first success must count as a change
		s.mu.Unlock()
	}
	return notices, nil
}

func (s *Store) notify(channel string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.topics[channel]; t != nil {
		t.notify()
	}
}

func (t *topic) notify() {
	for notices := range t.watchers {
		select {
		case notices <- struct{}{}:
		default:
		}
	}
}

// catchUp listens or polls for each topic that has no listener. What fails is
// tried again by tend.
func (s *Store) catchUp(ctx context.Context) {
	var unheard []*topic
	s.mu.Lock()
	for _, t := range s.topics {
		if t.listener == nil || t.listener.closed.Load() {
			unheard = append(unheard, t)
		}
	}
	s.mu.Unlock()
	if len(unheard) == 0 {
		return
	}
	_ = s.with(ctx, store.Urgent, func(c *conn) error {
		if c.pooled {
			return s.poll(ctx, c, unheard)
		}
		return s.listen(ctx, c, unheard)
	})
}

func (s *Store) listen(ctx context.Context, c *conn, topics []*topic) error {
	var sql string
	s.mu.Lock()
	for name := range c.channels {
		if s.topics[name] == nil {
			sql += "UNLISTEN " + name + ";"
			delete(c.channels, name)
		}
	}
	s.mu.Unlock()
	for _, t := range topics {
		name := channelOf(t.root)
		sql, c.channels[name] = sql+"LISTEN "+name+";", true
	}
	if _, err := c.query(ctx, answerLimit, sql); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range topics {
		t.listener = c
		if t.known {
			t.notify() // for what happened while nobody listened
		}
	}
	return nil
}

// poll takes any new record for a change. A pooler passes no notice on, and would
// leave a LISTEN behind on a connection that it lends to others.
func (s *Store) poll(ctx context.Context, c *conn, topics []*topic) error {
	var sql []byte
	for _, t := range topics {
		sql = appendBound(sql, "SELECT deadbolt.newest(?);", t.root)
	}
	rows, err := c.query(ctx, answerLimit, string(sql))
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, t := range topics {
		if newest := rows[i].integer(0); newest != t.seen {
			t.seen = newest
			if t.known {
				t.notify()
			}
		}
	}
	return nil
}

// park has a goroutine read the notices of an idle connection, so that one
// connection serves for both listening and queries.
func (c *conn) park() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	c.unpark = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		for err := error(nil); err == nil; {
			err = c.pg.WaitForNotification(ctx) // which passes each to Store.notify
		}
		if ctx.Err() == nil {
			c.close()
		}
	}()
}

// wake makes an idle connection ready for use, and reports whether it is open.
func (c *conn) wake() bool {
	if c.unpark != nil {
		c.unpark()
		c.unpark = nil
	}
	return !c.pg.IsClosed()
}
