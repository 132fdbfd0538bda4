// Package chain defines how records are hashed, chained and written as lines.
package chain

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// The classes of records.
const (
	Observed  = "observed"
	Inferred  = "inferred"  // follows from the records that it names as premises
	Generated = "generated" // written by a model; the gate makes none and exports none
)

// Digest is a SHA-256 hash.
type Digest [sha256.Size]byte

// Sum hashes data.
func Sum(data []byte) Digest { return sha256.Sum256(data) }

func (d Digest) String() string { return string(d.appendTo(make([]byte, 0, 71))) }

func (d Digest) appendTo(b []byte) []byte { return hex.AppendEncode(append(b, "sha256:"...), d[:]) }

// CID returns a record's content id: the hash of a compact JSON object with its
// class, kind, payload, premises and seq.
func CID(r *store.Record) Digest {
	b := appendContent(append(make([]byte, 0, 512), '{'), r)
	b = strconv.AppendInt(append(b, `,"seq":`...), r.Seq, 10)
	return Sum(append(b, '}'))
}

// Link returns the hash that binds a record, with all that its content id
// leaves out, to the one before it in its chain. The first follows 32 zeros.
func Link(previous, cid Digest, r *store.Record) Digest {
	b := append(append(make([]byte, 0, 512), previous[:]...), cid[:]...)
	return Sum(appendContext(b, r))
}

// AppendLine appends the mirror's line for a record of the given store.
func AppendLine(b []byte, r *store.Record, storeID string) []byte {
	b = CID(r).appendTo(append(b, LineStart...))
	b = Sum(r.Payload).appendTo(append(b, `","payload_sha256":"`...))
	b = strconv.AppendInt(append(b, `","seq":`...), r.Seq, 10)
	b = appendContent(append(b, ','), r)
	b = appendContext(append(b, ','), r)
	b = Digest(r.Link).appendTo(append(b, `,"link":"`...))
	b = append(append(b, `","store":"`...), storeID...)
	return append(b, "\"}\n"...)
}

// LineStart is how every line begins.
const LineStart = `{"cid":"`

// Locate finds the number and the chain of a line, without checking the rest.
func Locate(line []byte) (seq int64, chain string, ok bool) {
	_, rest, _ := bytes.Cut(line, []byte(`","seq":`))
	digits, _, _ := bytes.Cut(rest, []byte(","))
	seq, err := strconv.ParseInt(string(digits), 10, 64)
	const key = `,"chain":"`
	at := bytes.LastIndex(rest, []byte(key)) // a payload, which comes earlier, may have any key
	if err != nil || at < 0 {
		return 0, "", false
	}
	name, _, ok := bytes.Cut(rest[at+len(key):], []byte(`"`))
	return seq, string(name), ok && seq > 0
}

func appendContent(b []byte, r *store.Record) []byte {
	b = appendString(append(b, `"class":`...), r.Class)
	b = appendString(append(b, `,"kind":`...), r.Kind)
	b = append(append(b, `,"payload":`...), r.Payload...)
	b = append(b, `,"premises":[`...)
	if r.Premises != "" {
		for cid := range strings.SplitSeq(r.Premises, ",") {
			b = append(appendString(b, cid), ',')
		}
		b = b[:len(b)-1]
	}
	return append(b, ']')
}

func appendContext(b []byte, r *store.Record) []byte {
	b = strconv.AppendInt(append(b, `"ts":`...), r.Time/1000, 10)
	b = strconv.AppendInt(append(b, `,"ts_ms":`...), r.Time, 10)
	if r.Dest != nil {
		b = appendString(append(b, `,"dest":`...), *r.Dest)
	}
	if r.Note != "" {
		b = appendString(append(b, `,"note":`...), r.Note)
	}
	b = appendString(append(b, `,"run":`...), r.Run)
	return appendString(append(b, `,"chain":`...), r.Chain)
}

func appendString(b []byte, s string) []byte {
	b, _ = jsontext.AppendQuote(b, s) // invalid UTF-8 is replaced, and the gate stores none
	return b
}
