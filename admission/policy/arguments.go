package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
)

// argument is what a rule says of one of a tool's arguments, in lower case.
type argument struct {
	key, pattern string
	value        value
}

// parseArguments reads "(key=pattern, ...)". The result is empty, but not nil, for "()".
func parseArguments(tool, list string) ([]argument, error) {
	list, closed := strings.CutSuffix(list[1:], ")")
	if !closed {
		return nil, errors.New("it must end with the ) that closes its arguments")
	}
	arguments := []argument{}
	if strings.TrimSpace(list) == "" {
		return arguments, nil
	}
	pieces, err := split(list, ",")
	for i, piece := range pieces {
		key, pattern, found := strings.Cut(strings.ToLower(piece), "=")
		key = strings.TrimSpace(key)
		if !found || !validKey(key) {
			if i == 0 {
				return nil, respell(tool, strings.TrimSpace(list))
			}
			return nil, errors.New("each argument must be KEY=PATTERN; quote a pattern that holds a comma")
		}
		pattern, err := unquote(strings.TrimSpace(pattern))
		switch {
		case err != nil:
			return nil, err
		case strings.HasPrefix(pattern, "="):
			return nil, errors.New("an argument is compared with one =")
		}
		arguments = append(arguments, argument{key, pattern, newValue(pattern)})
	}
	return arguments, err
}

func validKey(key string) bool {
	return !slices.Contains(strings.Split(key, "."), "") &&
		!strings.ContainsFunc(key, func(c rune) bool {
			return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune("_-.$@", c)
		})
}

// respell gives our spelling of a rule that is written as Claude Code or Gemini CLI write theirs.
func respell(tool, inside string) error {
	ours := tool + "(KEY=PATTERN)"
	domain, isDomain := strings.CutPrefix(inside, "domain:")
	switch {
	case inside == "*":
		ours = tool
	case slices.Contains(shellTools, tool):
		ours = strings.TrimSuffix(strings.TrimSuffix(inside, ":*"), " *")
	case isDomain:
		ours = fmt.Sprintf("%s(url=*://%s*)", tool, domain)
	case slices.Contains([]string{"Read", "Edit", "Write"}, tool):
		if strings.HasPrefix(inside, "//") {
			inside = inside[1:]
		} else {
			inside = "**/" + strings.TrimLeft(strings.TrimPrefix(strings.TrimPrefix(inside, "./"), "**/"), "~/")
		}
		ours = fmt.Sprintf("%s(path=%s)", tool, inside)
	}
	return fmt.Errorf("parentheses hold a tool's arguments by name; write '%s'", ours)
}

// shellTools are the coding agents' tools that run a shell's command line.
var shellTools = []string{"Bash", "Shell", "run_shell_command", "ShellTool", "exec_command", "shell"}

// IsShellTool reports whether a coding agent runs its shell commands by this tool.
func IsShellTool(tool string) bool { return slices.Contains(shellTools, tool) }

// isServersTool reports whether name is one that a coding agent gives to an MCP server's tool.
func isServersTool(name string) bool {
	return strings.HasPrefix(name, "mcp_") || strings.HasPrefix(name, "MCP:")
}

// toolNames returns a tool's name, and each name that its MCP server may have
// for it: agents put mcp__SERVER__, mcp_SERVER_ or MCP: in front.
func toolNames(tool string) []string {
	if tool == "" {
		return nil
	}
	names := []string{tool}
	if !isServersTool(tool) {
		return names
	}
	rest, separator := tool[len("mcp_"):], "_"
	switch {
	case tool[0] == 'M':
		return append(names, rest)
	case strings.HasPrefix(rest, "_"):
		separator = "__"
	}
	for {
		_, after, found := strings.Cut(rest, separator)
		if !found {
			return names
		}
		names, rest = append(names, after), after
	}
}

// toolCall is a tool call, ready to be matched.
type toolCall struct {
	*Call
	names     []string
	decoded   bool
	arguments map[string]any // nil if they cannot be read
}

func (c *toolCall) match(r *Rule) answer {
	if r.command != nil {
		return certain(r.text == c.Tool) // a tool's name may hold spaces
	}
	all := yes
	switch {
	case slices.ContainsFunc(c.names, r.names.match), c.MCP && fold(r.name) == fold(c.Tool):
	case c.MCP && c.Alias == "" && r.matchOnAnyServer(c.Tool):
		all = maybe // no agent has said what it calls the server
	default:
		return no
	}
	for _, a := range r.arguments {
		c.decode()
		if c.arguments == nil {
			return maybe
		}
		all = min(all, c.matchArgument(a, a.key, c.arguments))
	}
	return all
}

func (c *toolCall) decode() {
	switch {
	case c.decoded:
	case json.Unmarshal(c.Arguments, &c.arguments) != nil:
		c.arguments = nil
	case c.Tool == PatchTool && c.arguments != nil:
		addPatched(c.arguments)
	}
	c.decoded = true
}

// matchArgument matches what lies under key, a dotted path, in v.
func (c *toolCall) matchArgument(a argument, key string, v any) (best answer) {
	switch v := v.(type) {
	case []any:
		index, rest, _ := strings.Cut(key, ".")
		if strings.Trim(index, "0123456789") == "" { // any element counts, whichever is named
			key = rest
		}
		for _, element := range v {
			best = max(best, c.matchArgument(a, key, element))
		}
		return best
	case map[string]any:
		if key == "" {
			return maybe // such as an address in parts
		}
		for name, member := range v {
			rest, found := cutKey(key, strings.ToLower(name))
			if found {
				best = max(best, c.matchArgument(a, rest, member))
			}
		}
		return best
	case nil:
		if c.Unread.Arguments != "" {
			return maybe // it may have been left out for its size
		}
		return certain(key == "" && a.pattern == "null")
	case string:
		if key != "" {
			return min(maybe, certain(strings.HasPrefix(v, "{") || strings.HasPrefix(v, "["))) // a tool may decode it
		}
		return a.value.matchPath(strings.ToLower(v), strings.ToLower(c.Dir))
	case float64:
		number, err := strconv.ParseFloat(a.pattern, 64)
		return certain(key == "" && (err == nil && number == v || a.value.match(strconv.FormatFloat(v, 'f', -1, 64))))
	}
	return certain(key == "" && a.value.match(fmt.Sprint(v)))
}

// cutKey takes a member's name from the front of a dotted path. Tools call the
// same thing path, file_path, filePath and paths, so the first stands for all.
func cutKey(key, name string) (rest string, found bool) {
	if key == name || key == "path" && strings.HasSuffix(strings.TrimSuffix(name, "s"), "path") {
		return "", true
	}
	return strings.CutPrefix(key, name+".")
}
