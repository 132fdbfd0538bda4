package agents

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// The two files of Codex's stand-in that are made from the user's. Codex runs a hook
// only if config.toml trusts it, so that file cannot be a link.
const (
	codexConfig = "config.toml"
	codexHooks  = "hooks.json"
)

// Our changes to config.toml are whole lines and are marked, so that taking them
// out again leaves the user's text, with Codex's own edits, byte for byte.
const (
	addedMark  = " # added by deadbolt"
	hiddenMark = "# hidden by deadbolt: "
)

func (s *Setup) syncCodex() error {
	home := standIn{
		writer: s.writer, dir: s.Home(hook.Codex), home: s.CodexHome, expected: []string{"auth.json", "AGENTS.md", ".env"},
		ours: []string{codexConfig, codexHooks, "tmp", "app-server-control", "app-server-daemon"}, // the user's daemon is outside the run
	}
	if err := home.sync("."); err != nil {
		return err
	}
	dir := resolved(home.dir)
	var trust string
	err := home.derive(codexHooks, func(own string) (merged string) {
		merged, trust = s.mergeCodexHooks(own, filepath.Join(dir, codexHooks))
		return merged
	}, func(edited string) (string, bool) { return edited, !strings.Contains(edited, " hook "+AliveWord+" ") })

	// Codex trusts the user's own hooks by the path of their file.
	rekey := func(from, to string) *strings.Replacer {
		return strings.NewReplacer(from+"/"+codexConfig+":", to+"/"+codexConfig+":", from+"/"+codexHooks+":", to+"/"+codexHooks+":")
	}
	return errors.Join(err, home.derive(codexConfig,
		func(own string) string {
			text, values := s.Meter.applyToCodex(rekey(s.CodexHome, dir).Replace(own), s.CodexConfig)
			return override(text, values, trust)
		},
		func(edited string) (string, bool) {
			return rekey(dir, s.CodexHome).Replace(withoutOverrides(edited)), true
		},
	))
}

// Changed returns when the user last wrote any settings that a stand-in has a copy of, or the zero time.
func (s *Setup) Changed() (latest time.Time) {
	files := []string{filepath.Join(s.CodexHome, codexConfig)}
	if s.Meter != nil && s.Meter.GeminiKey {
		files = append(files, filepath.Join(s.GeminiHome, geminiSettingsFile))
	}
	for _, file := range files {
		info, err := os.Stat(file)
		if err == nil && info.ModTime().After(latest) {
			latest = info.ModTime()
		}
	}
	return latest
}

// derive keeps a file of a stand-in equal to apply(the user's). If the job has
// edited it, undo first gives the user's new text. Where both have changed, the user's
// file stays and the job's version is kept beside it.
func (s standIn) derive(name string, apply func(string) string, undo func(string) (string, bool)) error {
	own, derived := filepath.Join(s.home, name), filepath.Join(s.dir, name)
	last := filepath.Join(s.dir, "..", "last-"+filepath.Base(name)) // what we wrote, by which edits show
	source, current, written := readSmall(own), readSmall(derived), readSmall(last)
	wanted := apply(source)
	if current != "" && current != written && current != wanted {
		edited, save := undo(current)
		var err error
		switch {
		case !save:
		case wanted == written:
			err, wanted = s.keep(resolved(own), edited), apply(edited)
		default:
			err = s.keep(own+".deadbolt-"+time.Now().UTC().Format("20060102T150405"), edited)
		}
		if err != nil {
			return err
		}
	}
	if current == wanted && written == wanted {
		return nil
	}
	return errors.Join(s.keep(derived, wanted), s.keep(last, wanted))
}

// mergeCodexHooks returns the user's hooks with ours after them, so that theirs keep
// their places, and the lines of config.toml that trust ours in a file at path.
func (s *Setup) mergeCodexHooks(own, path string) (merged, trust string) {
	var file struct {
		Hooks map[string][]any `json:"hooks"`
	}
	if json.Unmarshal([]byte(strings.TrimPrefix(own, "\ufeff")), &file) != nil || file.Hooks == nil {
		file.Hooks = map[string][]any{} // Codex would pass over it too
	}
	ours := s.hooks(hook.Codex)
	for _, event := range slices.Sorted(maps.Keys(ours)) {
		for _, group := range ours[event] {
			key := fmt.Sprintf("%s:%s:%d:0", path, snakeCase(event), len(file.Hooks[event]))
			trust += fmt.Sprintf("[hooks.state.%s]%s\ntrusted_hash = %q%[2]s\n", compact(key), addedMark, codexHash(event, group))
			file.Hooks[event] = append(file.Hooks[event], group)
		}
	}
	return compact(file), trust
}

// codexHash is the undocumented hash by which Codex trusts a group of one hook.
func codexHash(event string, group object) string {
	handler, described := maps.Clone(group["hooks"].([]object)[0]), maps.Clone(group)
	handler["async"] = false
	described["event_name"], described["hooks"] = snakeCase(event), []object{handler}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(compact(described))))
}

func snakeCase(name string) string {
	var snake []rune
	for i, letter := range name {
		if i > 0 && unicode.IsUpper(letter) {
			snake = append(snake, '_')
		}
		snake = append(snake, unicode.ToLower(letter))
	}
	return string(snake)
}

// override returns a TOML text with the values set, and more tables at its end. A value
// goes under the header of its table if the text has one, and else at the top.
func override(text string, values map[string]string, more string) string {
	var body strings.Builder
	left := maps.Clone(values)
	for table, line := range tomlLines(strings.TrimPrefix(text, "\ufeff")) {
		key, _ := tomlPair(table, line)
		for overridden := range values {
			if overridden == key {
				line = hiddenMark + line
			} else if key != "" && strings.HasPrefix(overridden, key+".") {
				delete(left, overridden) // an inline table cannot be added to
			}
		}
		body.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		for _, key := range slices.Sorted(maps.Keys(left)) {
			if rest, ok := strings.CutPrefix(key, table+"."); ok && !strings.Contains(rest, ".") {
				body.WriteString(rest + " = " + left[key] + addedMark + "\n")
				delete(left, key)
			}
		}
	}
	var top string
	for _, key := range slices.Sorted(maps.Keys(left)) {
		top += key + " = " + left[key] + addedMark + "\n"
	}
	return top + body.String() + more
}

func withoutOverrides(text string) string {
	var own strings.Builder
	for line := range strings.Lines(text) {
		if !strings.HasSuffix(strings.TrimSpace(line), addedMark) {
			own.WriteString(strings.TrimPrefix(line, hiddenMark))
		}
	}
	return own.String()
}

// tomlLines yields each line with the table that it is in or begins. The lines
// inside a string or a list of several are in the table "?", so that none is taken for a key.
func tomlLines(text string) iter.Seq2[string, string] {
	return func(yield func(table, line string) bool) {
		var table, open string
		lists := 0 // how many are open
		for line := range strings.Lines(text) {
			header, isHeader := strings.CutPrefix(strings.TrimSpace(line), "[")
			if isHeader && open == "" && lists == 0 {
				header, _, _ = strings.Cut(strings.TrimPrefix(header, "["), "]")
				table = bare.Replace(header)
			}
			in := table
			if open != "" || lists > 0 {
				in = "?"
			}
			if open == "" && (lists > 0 || !isHeader) && strings.ContainsAny(line, "[]") {
				code := stringsAndComment().ReplaceAllString(line, "")
				lists = max(0, lists+strings.Count(code, "[")-strings.Count(code, "]"))
			}
			for _, quotes := range []string{`"""`, `'''`} {
				if cmp.Or(open, quotes) == quotes && strings.Count(line, quotes)%2 == 1 && (open != "" || !isComment(line)) {
					open = quotes[len(open):]
				}
			}
			if !yield(in, line) {
				return
			}
		}
	}
}

var stringsAndComment = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"{3}.*|'{3}.*|"(?:\\.|[^"\\])*"|'[^']*'|#.*`) })

func isComment(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "#") }

var bare = strings.NewReplacer(" ", "", "\t", "", `"`, "", "'", "")

// tomlPair returns a line's whole dotted key and its value, without spaces and quotes.
func tomlPair(table, line string) (key, value string) {
	key, value, ok := strings.Cut(bare.Replace(line), "=")
	if !ok || isComment(line) {
		return "", ""
	}
	return strings.TrimPrefix(table+"."+key, "."), value
}
