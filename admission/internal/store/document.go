package store

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Money is stored as whole millionths, where its own JSON form is dollars.
var documentOptions = json.JoinOptions(
	json.RejectUnknownMembers(true),
	json.Deterministic(true),
	json.WithMarshalers(json.MarshalToFunc(func(e *jsontext.Encoder, m policy.Money) error {
		return e.WriteToken(jsontext.Int(int64(m)))
	})),
	json.WithUnmarshalers(json.UnmarshalFromFunc(func(d *jsontext.Decoder, m *policy.Money) error {
		return json.UnmarshalDecode(d, (*int64)(m))
	})),
)

// Encode returns the document that stands for a row.
func Encode(row any) ([]byte, error) {
	doc, err := json.Marshal(row, documentOptions)
	if run, ok := row.(*Run); ok && run.Damage != nil && err == nil {
		return run.Damage.amend(doc)
	}
	return doc, err
}

// Decode reads a document. It refuses a member that it does not know, which may
// be a limit that a newer release has set.
func Decode(doc []byte, into any) error { return json.Unmarshal(doc, into, documentOptions) }
