package jobfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// A setting is one key of a job file, with its value as a flag would get it.
type setting struct {
	line   int
	key    []string
	kind   kind
	values []string // exactly one, unless kind is list or emptyTable
	// header is the length of the [table] line's part of key, if the rest is
	// written bare, as an option would be. Otherwise it is 0.
	header int
}

type kind int

const (
	text kind = 1 << iota
	number
	boolean
	dateTime
	list
	emptyTable
)

func (k kind) String() string {
	return map[kind]string{
		text: "a string", number: "a number", boolean: "true or false", dateTime: "a date", list: "a list", emptyTable: "{}",
	}[k]
}

// maxOpen bounds nesting before the TOML parser, which is recursive, meets it.
const maxOpen = 10_000

// parse returns the settings in order. An error begins with a line number.
func parse(document []byte) ([]setting, error) {
	if bytes.Count(document, []byte("["))+bytes.Count(document, []byte("{")) > maxOpen {
		return nil, fmt.Errorf("1: the file has more than the limit of %d brackets", maxOpen)
	}
	// The decoder checks the document, and the syntax tree knows the lines.
	if err := toml.Unmarshal(document, new(map[string]any)); err != nil {
		line := 1
		if at, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = at.Position()
		}
		cause := strings.TrimPrefix(err.Error(), "toml: ")
		return nil, fmt.Errorf("%d: this is not valid TOML (%s)%s", line, cause, remedy(document, line, cause))
	}
	r := reader{document: document, line: 1}
	var parser unstable.Parser
	parser.Reset(document)
	var table []string
	for parser.NextExpression() {
		switch node := parser.Expression(); node.Kind {
		case unstable.Table:
			table = r.key(nil, node)
		case unstable.ArrayTable:
			r.key(nil, node)
			return nil, fmt.Errorf("%d: a job file holds one job, so it has no [[lists of tables]]", r.line)
		case unstable.KeyValue:
			if err := r.keyValue(table, node, len(table)); err != nil {
				return nil, fmt.Errorf("%d: %w", r.line, err)
			}
		}
	}
	return r.settings, parser.Error()
}

// remedy names the usual reason for a syntax error on a line, if it sees one.
// It never repeats the line, which may hold a secret.
func remedy(document []byte, number int, cause string) string {
	lines := strings.SplitN(string(document), "\n", number+1)
	line := lines[min(number, len(lines))-1]
	_, value, assigns := strings.Cut(line, "=")
	value = strings.TrimSpace(value)
	switch {
	case strings.Contains(cause, "already"):
		return ""
	case strings.Contains(cause, "escape"):
		return "; a backslash stands for itself only in 'single quotes'"
	case strings.HasPrefix(line, "```"):
		return "; remove the ``` lines"
	case strings.Contains(line, "\u00a0"):
		return "; the line has a no-break space, so type its spaces again"
	case strings.EqualFold(value, "true") || strings.EqualFold(value, "false"):
		return "; write true and false in lower case"
	case !assigns || strings.Trim(value, "0123456789") != "" && !strings.ContainsAny(value, `"'`):
		return `; write key = value, and strings in straight quotes, as in deadline = "8h"`
	}
	return ""
}

type reader struct {
	document     []byte
	offset, line int // of the latest key
	settings     []setting
}

// key returns prefix and node's dotted key, and moves to its line.
func (r *reader) key(prefix []string, node *unstable.Node) []string {
	key := slices.Clone(prefix)
	for parts := node.Key(); parts.Next(); {
		part := parts.Node()
		key = append(key, string(part.Data))
		if at := int(part.Raw.Offset); at > r.offset {
			r.line, r.offset = r.line+bytes.Count(r.document[r.offset:at], []byte("\n")), at
		}
	}
	return key
}

func (r *reader) keyValue(prefix []string, node *unstable.Node, header int) error {
	s := setting{key: r.key(prefix, node)}
	s.line = r.line
	if quoted := r.document[r.offset] == '"' || r.document[r.offset] == '\''; !quoted {
		s.header = header
	}
	switch value := node.Value(); value.Kind {
	case unstable.InlineTable:
		if value.Child() == nil {
			s.kind = emptyTable
			break
		}
		for members := value.Children(); members.Next(); {
			if err := r.keyValue(s.key, members.Node(), 0); err != nil {
				return err
			}
		}
		return nil
	case unstable.Array:
		s.kind = list
		for items := value.Children(); items.Next(); {
			if items.Node().Kind != unstable.String {
				return fmt.Errorf("each item of %.80q must be a string in quotes", strings.Join(s.key, "."))
			}
			s.values = append(s.values, string(items.Node().Data))
		}
	default:
		var written string
		s.kind, written = scalar(value)
		s.values = []string{written}
	}
	r.settings = append(r.settings, s)
	return nil
}

func scalar(node *unstable.Node) (kind, string) {
	written := string(node.Data)
	switch node.Kind {
	case unstable.String:
		return text, written
	case unstable.Bool:
		return boolean, written
	case unstable.Integer:
		n, _ := strconv.ParseInt(written, 0, 64) // the decoder has checked it
		return number, strconv.FormatInt(n, 10)
	case unstable.Float:
		return number, strings.ReplaceAll(strings.TrimPrefix(written, "+"), "_", "")
	}
	return dateTime, written
}
