package digest

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
)

// A Review is a request's call as a person should read it before approving. Its
// fields hold all of the arguments, and all of its text is printable but for tabs.
type Review struct {
	// Summary says in one line what the call is about.
	Summary string `json:"summary"`
	// Note says what an approval will not do, if anything.
	Note string `json:"note,omitzero"`
	// Fields has the short ones first, so that a long one hides no other.
	Fields []Field `json:"fields"`
}

// A Field is one argument, or the two that make an edit.
type Field struct {
	Name  string   `json:"name"` // a path such as edits[0].text, if it is nested
	Form  Form     `json:"form"`
	Lines []string `json:"lines"`
}

// Form says how to show a field's lines.
type Form string

// The forms.
const (
	ValueForm   Form = "value" // one short line, to go beside the name
	TextForm    Form = "text"
	CommandForm Form = "command"
	DiffForm    Form = "diff" // a line that begins with + is added, and one with - removed
)

const (
	longestValue   = 120
	longestSummary = 200
	// A list with more elements, or a value with a longer name, is left as JSON.
	mostElements = 50
	longestName  = 100
)

// edits has the names that tools give to a text and its replacement.
var edits = [][2]string{{"old_string", "new_string"}, {"oldText", "newText"}, {"old_text", "new_text"}, {"old_str", "new_str"}}

// ReviewOf lays out a request from [admission.Gate.InboxRequest].
func ReviewOf(r admission.InboxRequest) Review {
	review := Review{Summary: summaryOf(r), Note: noteOn(r)}
	if len(r.Arguments) > 0 {
		review.add("", r.Arguments)
	}
	size := func(f Field) (n int) {
		for _, line := range f.Lines {
			n += len(line) + longestValue
		}
		if f.Form == ValueForm {
			return 0
		}
		return n
	}
	slices.SortStableFunc(review.Fields, func(a, b Field) int { return cmp.Compare(size(a), size(b)) })
	return review
}

func noteOn(r admission.InboxRequest) string {
	var notes []string
	if r.HoldOver() {
		notes = append(notes, "The agent has stopped waiting. An approval takes effect only if it makes the same call again.")
	}
	if r.ArgumentsSize == 0 {
		notes = append(notes, "No arguments were sent, so an approval does not bind them.")
	}
	return strings.Join(notes, " ")
}

func summaryOf(r admission.InboxRequest) string {
	step := Step{Kind: ToolStep, Tool: r.Tool, Dest: *cmp.Or(r.Dest, new(""))}
	if len(r.Arguments) > 0 {
		step.Arguments = r.Arguments
	}
	step.describe()
	lines := strings.Split(strings.TrimSpace(step.Subject), "\n")
	first := []rune(admission.Printable(strings.ReplaceAll(lines[0], "\t", " ")))
	switch {
	case len(first) <= longestSummary:
	case step.Files != nil || step.Subject == step.Dest: // the end of a path or a host says the most
		first = append([]rune("…"), first[len(first)-longestSummary:]...)
	default:
		first = append(first[:longestSummary], '…')
	}
	if len(lines) > 1 {
		return string(first) + " (and " + Count(len(lines)-1, "more line", "more lines") + ")"
	}
	return string(first)
}

// add appends the fields of one value.
func (r *Review) add(name string, value jsontext.Value) {
	var members []argument
	var elements []jsontext.Value
	if len(name) <= longestName && value.Kind() == '{' {
		members = membersOf(value)
	} else if len(name) <= longestName && value.Kind() == '[' && json.Unmarshal(value, &elements) != nil {
		elements = nil
	}
	isString := func(v jsontext.Value) bool { return v.Kind() == '"' }
	isCommand, text := name == "command" || name == "cmd" || name == "script", scan.Text(value)
	switch {
	case len(members) > 0:
		r.addMembers(name, members)
	case strings.HasPrefix(text, "*** Begin Patch\n"):
		r.put(name, DiffForm, Lines(text))
	case isCommand && strings.TrimSpace(text) != "":
		r.put(name, CommandForm, Lines(text))
	case isCommand && len(elements) > 0 && !slices.ContainsFunc(elements, func(v jsontext.Value) bool { return !isString(v) }):
		r.put(name, CommandForm, Lines(textOf(value)))
	case len(elements) > 0 && len(elements) <= mostElements && (len(value) > longestValue || elements[0].Kind() == '{'):
		for i, element := range elements {
			r.add(name+"["+strconv.Itoa(i)+"]", element)
		}
	case strings.Contains(text, "\n"):
		r.put(name, TextForm, Lines(text))
	// Quotes stay on a string that would pass for another value without them.
	case text == "" || text != strings.TrimSpace(text) || jsontext.Value(text).IsValid():
		r.putLine(name, string(value))
	default:
		r.putLine(name, text)
	}
}

func (r *Review) addMembers(parent string, members []argument) {
	nameOf := func(key string) string {
		if key == "" || strings.ContainsAny(key, ` ."[`) {
			key = strconv.Quote(key)
		}
		return strings.TrimPrefix(parent+"."+key, ".")
	}
	find := func(key string) int {
		return slices.IndexFunc(members, func(m argument) bool { return m.key == key && m.value.Kind() == '"' })
	}
	for _, edit := range edits {
		from, to := find(edit[0]), find(edit[1])
		if from >= 0 && to >= 0 {
			r.put(nameOf(edit[0])+" → "+edit[1], DiffForm, diff(scan.Text(members[from].value), scan.Text(members[to].value)))
			members = slices.DeleteFunc(members, func(m argument) bool { return m.key == edit[0] || m.key == edit[1] })
		}
	}
	for _, m := range members {
		r.add(nameOf(m.key), m.value)
	}
}

func (r *Review) putLine(name, line string) {
	line, form := admission.Printable(line), ValueForm
	if utf8.RuneCountInString(line) > longestValue {
		form = TextForm
	}
	r.put(name, form, []string{line})
}

func (r *Review) put(name string, form Form, lines []string) {
	r.Fields = append(r.Fields, Field{cmp.Or(admission.Printable(name), "arguments"), form, lines})
}

// Lines splits text into lines that are printable but for tabs. A final line break leaves an empty line.
func Lines(text string) []string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		parts := strings.Split(line, "\t")
		for j, part := range parts {
			parts[j] = admission.Printable(part)
		}
		lines[i] = strings.Join(parts, "\t")
	}
	return lines
}
