// Package evidence describes what the gate records, and writes it out.
//
// Every decision and every change of authority leaves a [Record], in the commit
// that makes it. Read records with admission.Gate.Events, tell them apart by
// their [Kind], and get at their contents with [Record.Fields]. [Export] writes
// those of a run in a form that other programs can rely on, and an [Incident] sums
// up a run and its descendants.
//
// The records of a tree of runs form a hash chain, in which each link covers the
// one before. admission.Operator.Verify follows the chains, and so finds a record
// that was edited, removed or moved.
package evidence

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// Record is one piece of evidence.
type Record struct {
	Seq      int64          `json:"seq"`
	Time     time.Time      `json:"time"`
	Run      string         `json:"agent_id,omitzero"` // empty if it is about the whole store
	Class    string         `json:"class"`             // "observed", or "inferred" from the Premises
	Kind     Kind           `json:"kind"`
	Payload  jsontext.Value `json:"payload"`          // as it was hashed
	Premises []string       `json:"premises"`         // the CIDs of other records
	Dest     *string        `json:"dest,omitzero"`    // written by an agent
	Note     string         `json:"note,omitzero"`    // why, for people
	CallID   string         `json:"call_id,omitzero"` // shared by the records of one call
	CID      string         `json:"cid"`
	Link     string         `json:"link"`
}

// Filter selects records. The zero value selects all.
type Filter struct {
	Run      string // only those of this id; not_found if it has neither a run nor denials
	Children bool   // and its descendants'
	After    int64  // only those with a higher Seq
	Last     int    // if positive, start with no more than this many of the newest
	Follow   bool   // wait for new records until the context ends
}

// Source gives records, oldest first. An admission.Gate is one.
type Source interface {
	Events(ctx context.Context, f Filter, each func(Record) error) error
}

// Fields decodes the record's payload.
func (r Record) Fields() (p Payload, err error) {
	err = json.Unmarshal(r.Payload, &p, moneyAsText)
	return p, err
}

// String returns one line that is safe to show in a terminal.
func (r Record) String() string {
	var payload map[string]jsontext.Value
	_ = json.Unmarshal(r.Payload, &payload) // verifying is what reports damage
	take := func(key string) string {
		defer delete(payload, key)
		return strings.Trim(string(payload[key]), `"`)
	}
	take("agent_id")
	take("detail_sha256")
	words := []string{r.Time.Format("2006-01-02T15:04:05.000Z"), fmt.Sprintf("#%d", r.Seq), cmp.Or(r.Run, "-"), string(r.Kind)}
	for _, word := range []string{take("outcome"), take("tool")} {
		if word != "" {
			words = append(words, word)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(payload)) {
		value := take(key)
		if value != "null" && (key != "code" || value != "ok") {
			words = append(words, key+"="+value)
		}
	}
	if r.Dest != nil {
		words = append(words, fmt.Sprintf("dest=%q", *r.Dest))
	}
	if r.Note != "" {
		words = append(words, "("+r.Note+")")
	}
	return text.Printable(strings.Join(words, " "))
}
