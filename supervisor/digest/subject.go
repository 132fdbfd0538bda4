package digest

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
)

// fileTools says of the agents' tools, and those of the common MCP server for
// files, whether each changes the file that it names or reads it.
var fileTools = map[string]bool{
	"Write": true, "Edit": true, "NotebookEdit": true, "apply_patch": true, "write_file": true, "replace": true, "edit_file": true,
	"Read": false, "view_image": false, "read_file": false, "read_text_file": false, "read_media_file": false,
}

// telling lists, the best first, arguments that say by themselves what a call is about.
var telling = []string{"command", "url", "pattern", "query", "description"}

type argument struct {
	key   string
	value jsontext.Value
}

// describe sets the step's Subject and Files from its arguments.
func (s *Step) describe() {
	if s.Arguments == nil {
		s.Subject = s.Dest
		return
	}
	arguments := membersOf(s.Arguments)
	value := func(keys ...string) jsontext.Value {
		for _, key := range keys {
			at := slices.IndexFunc(arguments, func(a argument) bool { return a.key == key })
			if at >= 0 {
				return arguments[at].value
			}
		}
		return nil
	}
	tool := s.Tool
	if at := strings.LastIndex(tool, "__"); at >= 0 { // the hook's name for an MCP server's tool
		tool = tool[at+2:]
	}
	changes, isFileTool := fileTools[tool]
	path := scan.Text(value("file_path", "notebook_path", "path", "dir_path"))
	switch {
	case s.Kind != ToolStep:
	case tool == policy.PatchTool:
		s.Files = policy.Patched(scan.Text(value("command", "input")))
	case isFileTool && path != "":
		s.Files = []string{path}
	}
	for i, file := range s.Files {
		s.Files[i] = s.relative(file)
	}
	s.changes = changes

	switch told := textOf(value(telling...)); {
	case s.Files != nil:
		s.Subject = strings.Join(s.Files, ", ")
	case told != "" && path != "" && path != s.Dir:
		s.Subject = told + " in " + s.relative(path)
	case told != "" && (tool == s.Tool || len(arguments) == 1):
		s.Subject = told
	case arguments == nil && s.Arguments.Kind() != '{':
		s.Subject = string(s.Arguments)
	default:
		s.Subject = cmp.Or(listed(arguments), s.Dest)
	}
}

func membersOf(object jsontext.Value) (members []argument) {
	var c scan.Cursor
	c.Reset(object)
	c.Members(func(key []byte) { members = append(members, argument{string(key), c.Value()}) })
	return members
}

func (s *Step) relative(path string) string {
	if s.Dir == "" {
		return path
	}
	return strings.TrimPrefix(path, s.Dir+"/")
}

// textOf returns a string, or a list of them as a command line.
func textOf(value jsontext.Value) string {
	if value.Kind() != '[' {
		return scan.Text(value)
	}
	var words []string
	var c scan.Cursor
	c.Reset(value)
	c.Elements(func() { words = append(words, Quote(scan.Text(c.Value()))) })
	return strings.Join(words, " ")
}

// Quote writes a word as it would be typed to a shell.
func Quote(word string) string {
	if word != "" && !strings.ContainsAny(word, " \t\n'\"\\$`*?[]{}()<>|&;#~!") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// listed writes arguments as KEY=VALUE, the long ones last.
func listed(arguments []argument) string {
	const short = 60
	slices.SortStableFunc(arguments, func(a, b argument) int { return cmp.Compare(max(len(a.value), short), max(len(b.value), short)) })
	pairs := make([]string, len(arguments))
	for i, a := range arguments {
		value := string(a.value)
		if text := scan.Text(a.value); text != "" && !strings.ContainsAny(text, " \n\"") {
			value = text
		} else if text != "" {
			value = strconv.Quote(text)
		}
		pairs[i] = a.key + "=" + value
	}
	return strings.Join(pairs, " ")
}
