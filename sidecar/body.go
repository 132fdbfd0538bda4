package sidecar

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// CodeForbidden is the code of a credential used on another role's route.
const CodeForbidden admission.Code = "forbidden"

// optional is a member that may be left out but may not be null. JavaScript
// sends NaN as null, and a deadline or a cost must not vanish that way.
type optional[T any] struct {
	value T
	set   bool
}

func some[T any](value T) optional[T] { return optional[T]{value, true} }

func unlessEmpty[T comparable](value T) optional[T] {
	var empty T
	return optional[T]{value, value != empty}
}

func (o *optional[T]) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() == 'n' {
		return errors.New("null is not allowed here; leave the member out")
	}
	*o = optional[T]{set: true}
	return json.UnmarshalDecode(decoder, &o.value)
}

func (o optional[T]) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return json.MarshalEncode(encoder, o.value)
}

// others collects the unknown members of a body that may have some.
type others map[string]jsontext.Value

// naming returns, quoted, the first member whose name has one of words in it, or "".
func (o others) naming(words ...string) string {
	for _, name := range slices.Sorted(maps.Keys(o)) {
		has := func(word string) bool { return strings.Contains(strings.ToLower(name), word) }
		if o[name].Kind() != 'n' && slices.ContainsFunc(words, has) {
			return fmt.Sprintf("%+.40q", name)
		}
	}
	return ""
}

// decodeStrict refuses unknown and repeated members.
func decodeStrict(body []byte, into any) error {
	return decode(body, into, json.RejectUnknownMembers(true))
}

// decodeLoose ignores unknown members, and keeps the last of a repeated one.
func decodeLoose(body []byte, into any) error {
	return decode(body, into, jsontext.AllowDuplicateNames(true))
}

// errRange is under the error for a number that is no amount of money.
var errRange = errors.New("out of range")

// exactTypes refuses a null inside a list or a table, which would read as "" or
// as nothing to pay, and tells money of the wrong type from money out of range.
var exactTypes = json.WithUnmarshalers(json.JoinUnmarshalers(
	json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, _ *string) error {
		if decoder.PeekKind() == 'n' {
			return errors.New("want a string")
		}
		return errors.ErrUnsupported // decode as usual
	}),
	json.UnmarshalFunc(func(data []byte, money *policy.Money) error {
		if jsontext.Value(data).Kind() != '0' {
			return errors.New("want a number of dollars")
		}
		if err := money.UnmarshalJSON(data); err != nil {
			return fmt.Errorf("%w: %w", errRange, err)
		}
		return nil
	}),
))

func decode(body []byte, into any, options json.Options) error {
	if jsontext.Value(body).Kind() != '{' {
		return badRequestf("the body must be one JSON object, in UTF-8 with no byte-order mark")
	}
	err := json.Unmarshal(body, into, options, exactTypes)
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		if e.Err == nil {
			return badRequestf("member %s has the wrong type", e.JSONPointer)
		}
		return badRequestf("member %s: %w", e.JSONPointer, e.Err)
	}
	return badRequestf("the body is not valid JSON: %v", err)
}

func errorf(code admission.Code, format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	return &admission.Error{Code: code, Message: err.Error(), Err: err}
}

func badRequestf(format string, args ...any) error {
	return errorf(admission.CodeBadRequest, format, args...)
}

// require returns an error unless the member was given.
func require[T any](name string, member optional[T]) error {
	if !member.set {
		return badRequestf("member %s is required", name)
	}
	return nil
}

// codeOf returns "" for no error. An error without a code is one of the store.
func codeOf(err error) admission.Code {
	if e, ok := errors.AsType[*admission.Error](err); ok {
		return e.Code
	}
	if err != nil {
		return admission.CodeUnavailable
	}
	return ""
}

// success replies 200 with body as JSON.
func success(body any) reply {
	encoded, err := json.Marshal(body, json.Deterministic(true))
	if err != nil {
		return refusal(err)
	}
	return reply{status: http.StatusOK, body: encoded}
}

// outcome replies 200 whatever err is, as most of the operator's routes do.
func outcome(err error) reply {
	if err == nil {
		return reply{status: http.StatusOK, body: []byte(`{"ok":true}`)}
	}
	return reply{status: http.StatusOK, body: []byte(`{"code":"` + codeOf(err) + `","ok":false}`), cause: err.Error()}
}

// refusal replies with the error status that goes with err.
func refusal(err error) reply {
	switch code := codeOf(err); code {
	case admission.CodeBadRequest:
		return malformed(err.Error())
	case admission.CodeUnauthorized:
		// Every bad secret gets the same words, so they tell nothing of the store.
		return failure(http.StatusUnauthorized, code, "the credential is missing, unknown, expired, revoked or another run's")
	default:
		return failure(http.StatusServiceUnavailable, admission.CodeUnavailable, err.Error())
	}
}

func malformed(cause string) reply {
	return failure(http.StatusBadRequest, admission.CodeBadRequest, cause)
}

func failure(status int, code admission.Code, cause string) reply {
	return reply{status: status, body: []byte(`{"code":"` + code + `"}`), cause: cause}
}
