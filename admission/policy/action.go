package policy

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// Limits of an action's envelope.
const (
	MaxActionSize     = 32768 // bytes, as received and in canonical form
	maxArgumentDepth  = 32
	maxArgumentValues = 4096
	maxSafeInteger    = 1<<53 - 1 // the largest that every JSON reader holds exactly
)

// Action is one exact call: an operator approves these very arguments, once.
// In JSON it is the envelope that [ParseAction] reads.
type Action struct {
	Run       string
	Tool      string
	Dest      *string // a token, or nil
	Arguments []byte  // a JSON object
	Nonce     string
	ExpiresAt int64 // in Unix seconds
}

type envelope struct {
	Version   int64          `json:"version"`
	Run       string         `json:"agent_id"`
	Tool      string         `json:"tool"`
	Dest      *string        `json:"dest"`
	Arguments jsontext.Value `json:"arguments"`
	Nonce     string         `json:"nonce"`
	ExpiresAt int64          `json:"expires_at"`
}

// NewAction returns an action with a fresh nonce. arguments is a JSON object.
func NewAction(run, tool string, dest *string, arguments []byte, expires time.Time) (*Action, error) {
	a, _, err := (&Action{run, tool, dest, arguments, text.RandomHex(), expires.Unix()}).freeze()
	return a, err
}

// ParseAction reads an envelope, and returns bad_request for any that two
// programs might read differently. Arguments comes back in canonical form.
func ParseAction(data []byte) (*Action, error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if len(data) > MaxActionSize {
		return nil, badAction("it is over %d bytes", MaxActionSize)
	}
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff}) {
		return nil, badAction("it is in UTF-16; save it as UTF-8")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, badAction("it is empty")
	}
	var e envelope
	if err := json.Unmarshal(data, &e, json.RejectUnknownMembers(true)); err != nil {
		return nil, badAction("%s", describeJSONError(data, err))
	}
	if e.Version != 1 {
		return nil, badAction("version must be 1")
	}
	a, _, err := (&Action{e.Run, e.Tool, e.Dest, e.Arguments, e.Nonce, e.ExpiresAt}).freeze()
	return a, err
}

func describeJSONError(data []byte, err error) string {
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		line := 1 + bytes.Count(data[:min(int(e.ByteOffset), len(data))], []byte("\n"))
		return fmt.Sprintf("line %d: %v", line, e.Err)
	}
	e, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err.Error()
	}
	switch field := text.Shorten(e.JSONPointer.LastToken(), text.MaxToken); {
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Sprintf("it has the unknown field %q", field)
	case field == "":
		return "it must be a JSON object"
	case field == "version" || field == "expires_at":
		return field + " must be a whole number, with no point, exponent or quotes"
	default:
		return field + " must be a string"
	}
}

// Canonical returns the envelope in the form of RFC 8785.
func (a *Action) Canonical() ([]byte, error) {
	_, canonical, err := a.freeze()
	return canonical, err
}

// Fingerprint returns what an operator approves: "sha256:" and a hash of the
// canonical form. It is empty for an invalid action, which ParseAction and
// NewAction never return.
func (a *Action) Fingerprint() string {
	_, sum, _ := a.Checked()
	return sum
}

// Indented returns the envelope for an operator to read: JSON, indented by two
// spaces, with control and invisible characters escaped. It is empty for an
// invalid action.
func (a *Action) Indented() string {
	a, _, err := a.freeze()
	if err != nil {
		return ""
	}
	indented, _ := json.Marshal(envelope{1, a.Run, a.Tool, a.Dest, a.Arguments, a.Nonce, a.ExpiresAt}, jsontext.WithIndent("  "))
	return text.PrintableLines(indented)
}

// MarshalJSON returns the canonical form.
func (a Action) MarshalJSON() ([]byte, error) { return a.Canonical() }

// UnmarshalJSON is ParseAction.
func (a *Action) UnmarshalJSON(data []byte) error {
	parsed, err := ParseAction(data)
	if err == nil {
		*a = *parsed
	}
	return err
}

// Checked returns a copy of a with its arguments in canonical form, and its
// fingerprint. Later changes to a do not reach the copy.
func (a *Action) Checked() (*Action, string, error) {
	frozen, canonical, err := a.freeze()
	if err != nil {
		return nil, "", err
	}
	return frozen, fmt.Sprintf("sha256:%x", sha256.Sum256(append([]byte("deadbolt-action-v1\x00"), canonical...))), nil
}

// freeze checks a, and returns a copy that shares nothing with it, and its
// canonical form.
func (a *Action) freeze() (*Action, []byte, error) {
	if a == nil {
		return nil, nil, badAction("there is none")
	}
	frozen, dest := *a, "null"
	names := [][2]string{{"agent_id", a.Run}, {"tool", a.Tool}, {"nonce", a.Nonce}}
	if a.Dest != nil {
		frozen.Dest, dest = new(*a.Dest), `"`+*a.Dest+`"`
		names = append(names, [2]string{"dest", *a.Dest})
	}
	for _, name := range names {
		if !text.ValidToken(name[1]) {
			return nil, nil, badAction("%s must be %s", name[0], text.TokenRule)
		}
	}
	if a.ExpiresAt < 1 || a.ExpiresAt > maxSafeInteger {
		return nil, nil, badAction("expires_at must be from 1 to %d", maxSafeInteger)
	}
	arguments := jsontext.Value(a.Arguments).Clone()
	if err := checkArguments(arguments); err != nil {
		return nil, nil, badAction("%v", err)
	}
	if err := arguments.Canonicalize(); err != nil {
		return nil, nil, badAction("%v", err)
	}
	frozen.Arguments = arguments
	canonical := fmt.Appendf(nil, `{"agent_id":"%s","arguments":%s,"dest":%s,"expires_at":%d,"nonce":"%s","tool":"%s","version":1}`,
		a.Run, frozen.Arguments, dest, a.ExpiresAt, a.Nonce, a.Tool)
	if len(canonical) > MaxActionSize {
		return nil, nil, badAction("its canonical form is over %d bytes", MaxActionSize)
	}
	return &frozen, canonical, nil
}

func checkArguments(arguments jsontext.Value) error {
	if arguments.Kind() != '{' {
		return errors.New("arguments must be an object")
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(arguments))
	for values := 0; ; {
		depth := decoder.StackDepth()
		inside, read := decoder.StackIndex(depth)
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		kind := token.Kind()
		isKey := inside == '{' && read%2 == 0
		if isKey || kind == ']' {
			continue
		}
		values++
		if values > maxArgumentValues {
			return fmt.Errorf("arguments hold over %d values", maxArgumentValues)
		}
		if depth > maxArgumentDepth {
			return fmt.Errorf("arguments nest over %d deep", maxArgumentDepth)
		}
		if kind == '0' {
			number, err := strconv.ParseFloat(token.String(), 64)
			if err != nil || math.Abs(number) > maxSafeInteger || number == 0 && math.Signbit(number) {
				return fmt.Errorf("the number %s is negative zero or beyond %d; send it as a string",
					text.Shorten(token.String(), 40), maxSafeInteger)
			}
		}
	}
}

func badAction(format string, args ...any) error {
	return badRequest("the action is not valid: %s", text.Printable(fmt.Sprintf(format, args...)))
}
