package evidence_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
)

func TestPayloadFieldsAreInTheOrderOfTheirNames(t *testing.T) {
	var names []string
	for field := range reflect.TypeFor[evidence.Payload]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" {
			names = append(names, name)
		}
	}
	if !slices.IsSorted(names) {
		t.Errorf("payloads are hashed with sorted keys, but would be written as %v", names)
	}
}
