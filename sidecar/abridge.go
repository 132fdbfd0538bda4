package sidecar

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// abridge makes valid arguments fit in a request. It puts null for their longest
// strings, and then for their lists and inner objects, which keeps what rules
// are mostly about. It returns nil if that is not enough.
func abridge(arguments []byte) []byte {
	if jsontext.Value(arguments).Kind() != '{' {
		return nil
	}
	for _, limit := range []struct{ text, depth int }{{maxSentArguments * 3 / 4, 32}, {4096, 32}, {256, 32}, {4096, 1}, {256, 1}} {
		short := withNulls(arguments, limit.text, limit.depth)
		if short != nil {
			return short
		}
	}
	return nil
}

// withNulls leaves out each value of over maxText bytes that is a string or lies
// maxDepth deep. It returns nil as soon as the result is too large.
func withNulls(arguments []byte, maxText, maxDepth int) []byte {
	var out bytes.Buffer
	in, encoder := jsontext.NewDecoder(bytes.NewBuffer(arguments)), jsontext.NewEncoder(&out)
	for encoder.OutputOffset() <= maxSentArguments {
		kind := in.PeekKind()
		var err error
		if kind == '"' || (kind == '{' || kind == '[') && in.StackDepth() >= maxDepth {
			value, _ := in.ReadValue() // its failure is that of WriteValue too
			if len(value) > maxText {
				value = jsontext.Value("null")
			}
			err = encoder.WriteValue(value)
		} else {
			token, readErr := in.ReadToken()
			if errors.Is(readErr, io.EOF) {
				return out.Bytes()
			}
			err = encoder.WriteToken(token)
		}
		if err != nil {
			return nil
		}
	}
	return nil
}
