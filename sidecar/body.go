package sidecar

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// CodeForbidden is the code of a credential used on another role's route.
const CodeForbidden admission.Code = "forbidden"

// optional is a member that may be left out but may not be null. JavaScript
// sends NaN as null, and a limit or a cost must not vanish that way.
type optional[T any] struct {
	value T
	set   bool
}

func some[T any](value T) optional[T] { return optional[T]{value, true} }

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

// decodeStrict refuses unknown and repeated members.
func decodeStrict(body []byte, into any) error {
	return decode(body, into, json.RejectUnknownMembers(true))
}

// decodeLoose ignores unknown members, and keeps the last of a repeated one.
func decodeLoose(body []byte, into any) error {
	return decode(body, into, jsontext.AllowDuplicateNames(true))
}

func decode(body []byte, into any, options json.Options) error {
	if jsontext.Value(body).Kind() != '{' {
		return badRequestf("the body must be one JSON object, in UTF-8 with no byte-order mark")
	}
	err := json.Unmarshal(body, into, options)
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		if e.Err == nil {
			return badRequestf("member %s has the wrong type", e.JSONPointer)
		}
		return badRequestf("member %s: %v", e.JSONPointer, e.Err)
	}
	return badRequestf("the body is not valid JSON: %v", err)
}

func badRequestf(format string, args ...any) error {
	return &admission.Error{Code: admission.CodeBadRequest, Message: fmt.Sprintf(format, args...)}
}

func errMissing(member string) error { return badRequestf("member %s is required", member) }

// require returns an error unless the member was given.
func require[T any](name string, member optional[T]) error {
	if !member.set {
		return errMissing(name)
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
