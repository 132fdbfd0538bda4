package admission

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// maxIndented bounds the depth that is indented, which costs its square.
const maxIndented = 32

// Review returns the request's arguments as a person should read them before
// approving: whole, indented, and with each line made [Printable].
func (r InboxRequest) Review() string {
	arguments := r.Arguments.Clone()
	if nestsDeeper(arguments, maxIndented) || arguments.Indent(jsontext.WithIndent("  ")) != nil {
		return Printable(string(r.Arguments))
	}
	return text.PrintableLines(arguments)
}

func nestsDeeper(value jsontext.Value, depth int) bool {
	decoder := jsontext.NewDecoder(strings.NewReader(string(value)))
	for decoder.StackDepth() <= depth {
		if _, err := decoder.ReadToken(); err != nil {
			return false
		}
	}
	return true
}
