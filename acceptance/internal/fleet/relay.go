package fleet

import (
	"bytes"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

// Relay stands between a client and the server, and fails at a chosen statement.
type Relay struct {
	URL   string
	next  atomic.Pointer[trap]
	down  atomic.Bool
	delay atomic.Int64
}

type trap struct {
	word    []byte
	forward bool
	lasting bool
	sprung  chan struct{}
}

// Relay starts a relay that passes everything on until it is told otherwise.
func (s *Server) Relay() *Relay {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(s.t, err)
	s.t.Cleanup(func() { l.Close() })
	r := &Relay{URL: fmt.Sprintf("postgres://%s:%s@%s/fleet?sslmode=disable", User, Password, l.Addr())}
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			if r.down.Load() {
				client.Close()
				continue
			}
			server, err := net.Dial("tcp", net.JoinHostPort(s.Host, s.Port))
			if err != nil {
				client.Close()
				continue
			}
			s.t.Cleanup(func() { server.Close() })
			go r.serve(client, server)
		}
	}()
	return r
}

// Delay adds d to each round trip from now on.
func (r *Relay) Delay(d time.Duration) { r.delay.Store(int64(d)) }

// LoseAnswerTo lets the server carry out the next message that holds word, and
// breaks the connection in place of its answer.
func (r *Relay) LoseAnswerTo(word string) {
	r.next.Store(&trap{word: []byte(word), forward: true, sprung: make(chan struct{})})
}

// FailAfter is LoseAnswerTo, and then lets no new connection through until mend.
func (r *Relay) FailAfter(word string) (mend func()) {
	r.next.Store(&trap{word: []byte(word), forward: true, lasting: true, sprung: make(chan struct{})})
	return func() { r.down.Store(false) }
}

// Swallow drops the next message that holds word, and leaves its connection
// open and silent. The channel is closed when that has happened.
func (r *Relay) Swallow(word string) <-chan struct{} {
	t := &trap{word: []byte(word), sprung: make(chan struct{})}
	r.next.Store(t)
	return t.sprung
}

func (r *Relay) serve(client, server net.Conn) {
	var lose, mute atomic.Bool
	go pump(server, func(answer []byte) bool {
		if mute.Load() {
			return true
		}
		if !lose.Load() && answer != nil {
			_, err := client.Write(answer)
			return err == nil
		}
		client.Close()
		server.Close()
		return false
	})
	defer client.Close()
	pump(client, func(message []byte) bool {
		if t := r.next.Load(); t != nil && bytes.Contains(message, t.word) && r.next.CompareAndSwap(t, nil) {
			r.down.Store(t.lasting)
			lose.Store(t.forward)
			mute.Store(!t.forward)
			close(t.sprung)
		}
		if !mute.Load() {
			time.Sleep(time.Duration(r.delay.Load()))
			_, _ = server.Write(message) // the other pump sees a failure
		}
		return true
	})
}

// pump gives pass what arrives, and nil at the end, until it returns false.
func pump(from net.Conn, pass func([]byte) bool) {
	for buf := make([]byte, 64<<10); ; {
		n, err := from.Read(buf)
		if err != nil {
			pass(nil)
			return
		}
		if !pass(buf[:n]) {
			return
		}
	}
}
