package mcpproxy

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

const maxInFlight = 1 << 16

var (
	errServerGone = errors.New("the server has ended")
	errTooMany    = errors.New("the server has " + strconv.Itoa(maxInFlight) + " requests unanswered")
)

// inFlight remembers the requests that the server has yet to answer, so that
// none is left waiting if the server ends.
type inFlight struct {
	mu       sync.Mutex
	requests map[idKey][]forwarded // a client may repeat an id
	count    int
	closed   bool
}

type forwarded struct {
	mcpwire.Request
	tool       string // empty unless it is a call
	listing    bool
	recordedAs string // the call's id, if its run keeps results
}

// idKey is an id's value. A server may answer 1.0 as 1, or "\u0061" as "a", and
// one in JavaScript rounds large integers.
type idKey struct {
	text   string
	number float64
	quoted bool
}

func keyOf(id jsontext.Value) idKey {
	if id.Kind() == '"' {
		return idKey{text: scan.Text(id), quoted: true}
	}
	number, _ := strconv.ParseFloat(string(id), 64) // too large is infinity
	return idKey{number: number}
}

func (f *inFlight) add(r forwarded) error {
	r.ID = r.ID.Clone() // so that the rest of its line can be freed
	key := keyOf(r.ID)
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.closed:
		return errServerGone
	case f.count == maxInFlight:
		return errTooMany
	case f.requests == nil:
		f.requests = map[idKey][]forwarded{}
	}
	f.requests[key] = append(f.requests[key], r)
	f.count++
	return nil
}

// remove forgets one request with this id, and prefers one that is spelled alike.
// It returns nil if there is none.
func (f *inFlight) remove(id jsontext.Value) *forwarded {
	if !mcpwire.ValidID(id) {
		return nil
	}
	key := keyOf(id)
	f.mu.Lock()
	defer f.mu.Unlock()
	alike := f.requests[key]
	if len(alike) == 0 {
		return nil
	}
	i := max(0, slices.IndexFunc(alike, func(r forwarded) bool { return bytes.Equal(r.ID, id) }))
	removed := alike[i]
	if len(alike) == 1 {
		delete(f.requests, key)
	} else {
		f.requests[key] = slices.Delete(alike, i, i+1)
	}
	f.count--
	return &removed
}

// hasCalls reports whether any of the requests is a tool call.
func (f *inFlight) hasCalls() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, alike := range f.requests {
		if slices.ContainsFunc(alike, func(r forwarded) bool { return r.tool != "" }) {
			return true
		}
	}
	return false
}

// close returns what was never answered. Later additions fail.
func (f *inFlight) close() (unanswered []forwarded) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, alike := range f.requests {
		unanswered = append(unanswered, alike...)
	}
	f.requests, f.count, f.closed = nil, 0, true
	return unanswered
}
