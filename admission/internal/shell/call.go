package shell

import (
	"errors"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

var errUnsent = errors.New("its command is missing from its arguments, or they are too large or not valid")

// Starts is [Command] for the argument command or cmd of any tool's call.
func Starts(call *policy.Call) ([]policy.Call, error) {
	if call.Tool == policy.PatchTool {
		return nil, nil
	}
	var arguments map[string]any
	if json.Unmarshal(call.Arguments, &arguments) != nil && (call.Arguments != nil || call.Unread.Arguments != "") {
		return nil, errUnsent
	}
	r := &reader{dirs: []string{call.Dir}}
	for _, key := range []string{"cwd", "workdir", "dir_path", "directory"} {
		dir, ok := arguments[key].(string)
		if ok && dir != "" {
			r.enter(word{text: dir})
		}
	}
	found := false
	for key, command := range arguments {
		if strings.EqualFold(key, "command") || strings.EqualFold(key, "cmd") {
			found = true
			r.argument(command, arguments["args"], call.Unread.Arguments != "")
		}
	}
	if !found && policy.IsShellTool(call.Tool) {
		r.fail(errUnsent)
	}
	return r.starts, r.err
}

// argument reads a command that is a line, a list of words, or a program with its args.
func (r *reader) argument(command, args any, cut bool) {
	line, isLine := command.(string)
	list, isList := command.([]any)
	rest, hasRest := args.([]any)
	switch {
	case isLine && hasRest && !strings.ContainsAny(line, " \t\n;&|"):
		list = []any{line}
	case isLine:
		r.script(line + strings.Repeat(` "$@"`, min(1, len(rest))))
		return
	case !isList && cut:
		r.fail(errUnsent)
	}
	var words []word
	for _, element := range append(list, rest...) {
		text, known := element.(string)
		words = append(words, word{text: text, unknown: !known})
	}
	r.command(words, nil)
}
