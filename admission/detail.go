package admission

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// The most that a run with [Policy.Record] keeps of one call, in bytes.
const (
	MaxRecordedArguments = 16 << 10
	MaxRecordedError     = 1 << 10

	maxRecordedDir = 1 << 10
	saltSize       = 16
)

// Detail is what a run with [Policy.Record] keeps beside a record. An agent wrote
// it, and it may hold secrets. The record has only a salted hash of it, and only
// [Operator.Entries] gives it out.
type Detail struct {
	// Arguments are JSON. If they were cut, Size is how long they were.
	Arguments jsontext.Value `json:"arguments,omitzero"`
	Size      int            `json:"size,omitzero"`
	// Unread says why some or all of the arguments did not reach the gate.
	Unread string `json:"unread,omitzero"`
	Dir    string `json:"dir,omitzero"`

	// These tell of a call that failed.
	ExitCode int    `json:"exit_code,omitzero"`
	Error    string `json:"error,omitzero"`
}

type storedDetail struct {
	Detail
	// Lag is how many milliseconds before its record the call was made.
	Lag int64 `json:"lag_ms,omitzero"`
}

// anyText takes the half of a surrogate pair that JavaScript writes, and a repeated key.
var anyText = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// records reports whether the first run of a lineage keeps details.
func records(line []*store.Run) bool {
	return slices.ContainsFunc(line, func(run *store.Run) bool { return run.Policy.Record })
}

// detail returns what is kept of the call.
func (a *attempt) detail() Detail {
	d := Detail{Arguments: a.Arguments, Unread: a.Unread.Arguments, Dir: text.Shorten(a.Dir, maxRecordedDir)}
	if len(d.Arguments) > MaxRecordedArguments || d.Arguments != nil && !d.Arguments.IsValid(anyText) {
		d.Arguments, d.Size = cutArguments(a.Arguments), len(a.Arguments)
	}
	return d
}

// cutArguments shortens the longest strings first, so that a path survives beside
// a file's contents. If that is not enough, it returns their beginning as one string.
func cutArguments(arguments []byte) jsontext.Value {
	for limit := MaxRecordedArguments / 2; limit >= 128; limit /= 4 {
		cut, fits := cutStrings(arguments, limit)
		if fits {
			return cut
		}
	}
	const longestEscape = len(`\u0000`)
	beginning, _ := jsontext.AppendQuote(nil, text.Shorten(string(arguments), MaxRecordedArguments/longestEscape-8)) // it is UTF-8
	return beginning
}

func cutStrings(arguments []byte, limit int) (cut jsontext.Value, fits bool) {
	var out bytes.Buffer
	decoder, encoder := jsontext.NewDecoder(bytes.NewBuffer(arguments), anyText), jsontext.NewEncoder(&out, anyText)
	for encoder.OutputOffset() <= MaxRecordedArguments {
		token, err := decoder.ReadToken()
		if err != nil {
			cut = bytes.TrimSpace(out.Bytes())
			return cut, errors.Is(err, io.EOF) && cut.IsValid(anyText)
		}
		if token.Kind() == '"' {
			token = jsontext.String(text.Shorten(token.String(), limit))
		}
		if encoder.WriteToken(token) != nil {
			break
		}
	}
	return nil, false
}

// seal returns d as it is stored, and the hash for its record. The salt keeps a
// reader of the evidence from testing guesses.
func (d storedDetail) seal() (stored []byte, hash string) {
	encoded, err := json.Marshal(&d, anyText)
	if err != nil { // the arguments nest too deeply to fit into another object
		d.Arguments, d.Size, d.Unread = nil, len(d.Arguments), "they nest too deeply"
		encoded, _ = json.Marshal(&d, anyText)
	}
	stored = make([]byte, saltSize, saltSize+len(encoded))
	rand.Read(stored)
	stored = append(stored, encoded...)
	return stored, chain.Sum(stored).String()
}

// detailMember is what precedes the hash in a payload.
const detailMember = `"detail_sha256":"`

// detailIntact reports whether r has the very detail that its payload names, or neither.
func detailIntact(r *store.Record) bool {
	if r.Detail == nil {
		return !bytes.Contains(r.Payload, []byte(detailMember)) || !namesDetail(r)
	}
	return bytes.Contains(r.Payload, []byte(detailMember+chain.Sum(r.Detail).String()))
}

// namesDetail tells the payload's own member from a label of that name.
func namesDetail(r *store.Record) bool {
	p, err := Record{Payload: r.Payload}.Fields()
	return err != nil || p.DetailHash != ""
}
