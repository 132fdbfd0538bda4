package agents

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

type object = map[string]any

// maxSettings is the size of the largest settings file that is read.
const maxSettings = 64 << 20

// settings is what one of a host's settings files says.
type settings struct {
	source string
	values any
	// unknown is why we cannot tell what it says. The host may still be able
	// to, so such a file is taken to switch the hook off.
	unknown string
}

// readSettings takes a file that cannot be opened for an empty one, as hosts do.
func readSettings(path string) settings {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return settings{}
	case info.Mode().Type() == fs.ModeNamedPipe: // reading would take its content from the host
		return settings{source: path, unknown: "it is a pipe"}
	case !info.Mode().IsRegular():
		return settings{}
	case info.Size() > maxSettings:
		return settings{source: path, unknown: fmt.Sprintf("it is over %d MiB", maxSettings>>20)}
	}
	text, _ := os.ReadFile(path)
	return parseSettings(path, text)
}

// readSmall returns the text of a regular file of a sane size, or "".
func readSmall(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxSettings {
		return ""
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // the job may have swapped it for a pipe by now
	if err != nil {
		return ""
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(file, maxSettings))
	return string(text)
}

func parseSettings(source string, text []byte) settings {
	s := settings{source: source}
	text = bytes.TrimSpace(withoutComments(bytes.TrimPrefix(text, []byte("\ufeff"))))
	lenient := json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if len(text) > 0 && json.Unmarshal(text, &s.values, lenient) != nil {
		s.unknown = "it is not valid JSON in UTF-8"
	}
	return s
}

// withoutComments drops the // and /* */ comments of a JSON text.
func withoutComments(text []byte) []byte {
	var kept []byte
	for quoted := false; len(text) > 0; {
		switch {
		case !quoted && bytes.HasPrefix(text, []byte("//")):
			_, text, _ = bytes.Cut(text, []byte("\n"))
		case !quoted && bytes.HasPrefix(text, []byte("/*")):
			_, text, _ = bytes.Cut(text[2:], []byte("*/"))
		case quoted && text[0] == '\\' && len(text) > 1:
			kept, text = append(kept, text[:2]...), text[2:]
		default:
			quoted = quoted != (text[0] == '"')
			kept, text = append(kept, text[0]), text[1:]
		}
	}
	return kept
}

// get returns the value at a dotted path, or nil.
func (s settings) get(path string) any {
	value := s.values
	for key := range strings.SplitSeq(path, ".") {
		parent, _ := value.(object)
		value = parent[key]
	}
	return value
}

// firstOn returns the first of the paths whose value is on, with its source, or "".
func (s settings) firstOn(paths ...string) string {
	if s.unknown != "" {
		return fmt.Sprintf("settings that cannot be checked (%s: %s)", s.source, s.unknown)
	}
	for _, path := range paths {
		if isOn(s.get(path)) {
			return s.cite(path)
		}
	}
	return ""
}

func (s settings) cite(path string) string { return path + " in " + s.source }

// isOn takes for on whatever is not plainly off, since hosts differ in what
// they accept.
func isOn(value any) bool {
	text := strings.ToLower(strings.TrimSpace(fmt.Sprint(value)))
	return value != nil && !slices.Contains([]string{"", "0", "false", "no", "off", "[]"}, text)
}

// compact returns JSON without space, and with sorted keys.
func compact(v any) string {
	text, err := json.Marshal(v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err) // v holds only strings, numbers and booleans
	}
	return string(text)
}
