package registry

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// RepairInterval is how often a supervisor makes sure that its files are there.
const RepairInterval = time.Second

// A Record is a supervisor's own entry and sockets. Until Release, it makes
// their files again whenever something, such as a cleaner of /tmp, removes them.
type Record struct {
	// Control and Gate accept connections until they are closed, whatever
	// becomes of the files. Gate is nil unless it was asked for.
	Control, Gate net.Listener

	mu        sync.Mutex // guards the rest
	entry     Entry
	listeners []*listener
	pinned    *os.File
	repairs   *time.Timer // nil once released
}

// Publish opens e's control socket, and its gate socket if that is wanted, to
// the given user and root. Then it writes e.
func Publish(e Entry, uid int, withGate bool) (*Record, error) {
	r := &Record{entry: e}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Control = r.listen(e.ControlSocket(), uid)
	if withGate {
		r.Gate = r.listen(e.GateSocket(), uid)
	}
	if !withGate && confine.Inside() {
		return r, nil // the outermost supervisor writes its entry, and its abstract address needs no file
	}
	if err := r.makeFiles(); err != nil {
		e.Remove()
		return nil, private().explain(err) // the supervisor is about to exit
	}
	r.repairs = time.AfterFunc(RepairInterval, r.repair)
	if rand.N(sweepOneIn) == 0 {
		go private().sweep(time.Now().Add(-staleAfter))
	}
	return r, nil
}

func (r *Record) listen(path string, uid int) net.Listener {
	l := newListener(path, uid, r.entry.Supervisor)
	r.listeners = append(r.listeners, l)
	return l
}

// Tree returns what the entry says of the tree.
func (r *Record) Tree() procgroup.Handle {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entry.Tree
}

// Update replaces the entry. If that fails, the next repair tries again.
func (r *Record) Update(e Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entry = e
	_ = e.Save()
}

// Release ends the repairs, so that the entry can be withdrawn.
func (r *Record) Release() {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.repairs = nil
	}
}

func (r *Record) repair() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.repairs == nil {
		return
	}
	if !r.intact() {
		_ = r.makeFiles() // the next repair tries again
	}
	r.repairs.Reset(RepairInterval)
}

func (r *Record) intact() bool {
	for _, l := range r.listeners {
		if !exists(l.path) {
			return false
		}
	}
	if r.Gate != nil && r.entry.Tree.KeptBy(r.entry.Guard) && !exists(r.entry.guardLink()) {
		return false
	}
	// The cleaner on macOS goes by a file's age alone, and would leave a moment without the entry.
	info, err := os.Stat(r.entry.path())
	if err != nil || time.Since(info.ModTime()) > time.Hour {
		return false
	}
	want, _ := r.entry.Encode() // it has been encoded before
	have, _ := os.ReadFile(r.entry.path())
	return bytes.HasPrefix(have, append(want, '\n'))
}

// makeFiles writes the entry last, so that whoever reads it finds the sockets.
func (r *Record) makeFiles() error {
	pinned, err := private().pin()
	if err != nil {
		return err
	}
	r.pinned.Close()
	r.pinned = pinned
	if r.entry.Lent {
		if err := lent().make(); err != nil {
			return err
		}
	}
	for _, l := range r.listeners {
		err = errors.Join(err, l.makeFile())
	}
	if r.Gate != nil {
		err = errors.Join(err, r.entry.linkGuard())
	}
	return errors.Join(err, r.entry.Save())
}
