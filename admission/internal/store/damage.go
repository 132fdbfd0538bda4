package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Damage is the error for a run whose row is there and cannot be read in full.
type Damage struct {
	ID string
	// Total says that only the columns are known. Otherwise the document has
	// members that this release does not know, and the rest of it was read.
	Total bool

	cause       error
	doc, loaded []byte // as it is stored, and as this release would write it
}

func (d *Damage) Error() string {
	return fmt.Sprintf("the store's row for run %s cannot be read, so its calls are denied: "+
		"it is damaged, or a newer release wrote it (%v)", d.ID, d.cause)
}

// Load completes a run from its document. root is its Root by another source, or "".
func (r *Run) Load(doc []byte, root string) {
	columns := *r
	read := func(strict bool) error {
		*r = columns
		err := json.Unmarshal(doc, r, documentOptions, json.RejectUnknownMembers(strict))
		if err == nil && (!r.sound() || root != "" && root != r.Root) {
			return errors.New("it has impossible values")
		}
		return err
	}
	cause := read(true)
	if cause == nil {
		return
	}
	damage := &Damage{ID: r.ID, cause: cause, doc: bytes.Clone(doc)}
	err := read(false)
	if err == nil {
		damage.loaded, err = Encode(r)
	}
	if err != nil {
		*r = columns
		r.Root, damage.Total = r.ID, true
	}
	r.Damage = damage
}

// amend returns the stored document with the members that differ in changed. What
// this release does not know stays, so a newer one sees both its limits and a kill.
func (d *Damage) amend(changed []byte) ([]byte, error) {
	if d.Total {
		return nil, d
	}
	var stored, before, after map[string]jsontext.Value
	err := errors.Join(json.Unmarshal(d.doc, &stored), json.Unmarshal(d.loaded, &before), json.Unmarshal(changed, &after))
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(stored, func(name string, _ jsontext.Value) bool { return before[name] != nil && after[name] == nil })
	for name, value := range after {
		if !bytes.Equal(value, before[name]) {
			stored[name] = value
		}
	}
	return json.Marshal(stored)
}

// ListedRequest reads a request for a listing. One that cannot be read is given as
// expired, so that it answers nothing and keeps no run from being killed.
func ListedRequest(id, run string, doc []byte) *Request {
	request := new(Request)
	if Decode(doc, request) != nil {
		return &Request{ID: id, Run: run}
	}
	return request
}
