// Package jobfile reads the files that describe a job: TOML files that stand in
// for flags, and files of environment variables.
//
// A job file has no schema of its own. Each key is the name of a flag and takes
// what that flag takes, so that an option is defined once.
package jobfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
)

// MaxSize is the size of the largest job file or environment file.
const MaxSize = 1 << 20

const commandKey = "command"

// Apply sets the flags that the job file names, and returns the file's command.
// Where the command line gave a flag too, its [option.Kind] says what counts.
// An error names the line at fault.
func Apply(path string, flags *pflag.FlagSet) (command []string, err error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	settings, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s:%w", path, err)
	}
	j := job{flags: flags, dir: filepath.Dir(path), lines: map[string]int{}, overridden: map[*pflag.Flag][]string{}}
	flags.Visit(j.noteOverrides)
	for _, s := range settings {
		if err := j.apply(s); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, s.line, err)
		}
	}
	return j.command, nil
}

type job struct {
	flags      *pflag.FlagSet
	dir        string
	command    []string
	lines      map[string]int           // where each key was set
	overridden map[*pflag.Flag][]string // the keys of the pairs on the command line
}

func (j *job) lookup(name string) *pflag.Flag {
	if name == "help" || name == "file" {
		return nil
	}
	return j.flags.Lookup(name)
}

// takesPairs reports whether a table may stand for a flag's values.
func takesPairs(flag *pflag.Flag) bool {
	return option.KindOf(flag) == option.Pairs || option.KindOf(flag) == option.Variables
}

// pairsIn returns the single pairs that some values of a flag hold.
func pairsIn(flag *pflag.Flag, values []string) []string {
	if option.KindOf(flag) == option.Variables {
		return values
	}
	return option.Items(strings.Join(values, ","))
}

func keyOf(pair string) string {
	key, _, _ := strings.Cut(pair, "=")
	return strings.TrimSpace(key)
}

func (j *job) noteOverrides(flag *pflag.Flag) {
	if !takesPairs(flag) {
		return
	}
	for _, pair := range pairsIn(flag, flag.Value.(*option.Value).Given) {
		j.overridden[flag] = append(j.overridden[flag], keyOf(pair))
	}
}

// optionName is the flag that a key stands for: [health] url and health_url
// both mean --health-url.
func optionName(key []string) string { return strings.ReplaceAll(strings.Join(key, "-"), "_", "-") }

// limitsNothing holds the options whose loss widens no run. They are also common
// names for a label or a tool, as in env = "prod".
var limitsNothing = map[string]bool{"name": true, "env": true, "label": true, "report": true}

func (j *job) apply(s setting) error {
	name := optionName(s.key)
	if s.kind == emptyTable {
		// Where a list was meant, as in tools = {}, no setting would mean no limit.
		if flag := j.lookup(name); flag == nil || takesPairs(flag) {
			return nil
		}
	} else if table := j.lookup(s.key[0]); table != nil && takesPairs(table) && len(s.key) > 1 {
		return j.addEntry(table, s)
	}
	if line, twice := j.lines[name]; twice {
		return fmt.Errorf("%s is already set on line %d", name, line)
	}
	j.lines[name] = s.line
	if name == commandKey {
		return j.setCommand(s)
	}
	flag := j.lookup(name)
	if flag == nil {
		return j.unknown(s.key, name)
	}
	if accepted, example := accepts(flag); s.kind&accepted == 0 {
		return fmt.Errorf("%s cannot be %s; write it like %s = %s", name, s.kind, name, example)
	}
	return j.set(flag, s.values)
}

// addEntry takes one line of a table such as [env].
func (j *job) addEntry(table *pflag.Flag, s setting) error {
	key, name := strings.Join(s.key[1:], "."), optionName(s.key[1:])
	// A line added at the end of a file falls into its last table, and a deadline
	// taken for a variable would limit nothing.
	if s.header == 1 && !limitsNothing[name] && (name == commandKey || j.lookup(name) != nil) {
		return fmt.Errorf("%[1]s is an option, but stands under [%[2]s]; move it above that line, "+
			"or write %[1]q in quotes if it belongs to %[2]s", key, s.key[0])
	}
	if s.kind == list {
		return fmt.Errorf("%s must be one value, not a list", strings.Join(s.key, "."))
	}
	return j.set(table, []string{key + "=" + s.values[0]})
}

func (j *job) set(flag *pflag.Flag, values []string) error {
	kind := option.KindOf(flag)
	if kind == option.Path || kind == option.Paths {
		for i := range values {
			values[i] = j.resolve(values[i])
		}
	}
	switch {
	case takesPairs(flag):
		values = slices.DeleteFunc(pairsIn(flag, values), func(pair string) bool { return slices.Contains(j.overridden[flag], keyOf(pair)) })
	case kind == option.Paths:
		paths := flag.Value.(*option.Value)
		paths.Given = append(values, paths.Given...)
		return nil
	case kind == option.Restricted:
	case flag.Changed:
		return nil
	case len(values) == 0:
		values = []string{""} // an empty list is not the same as none
	}
	for _, value := range values {
		if err := flag.Value.Set(value); err != nil {
			return fmt.Errorf("%s: %w", flag.Name, err)
		}
		flag.Changed = true
	}
	return nil
}

func (j *job) setCommand(s setting) error {
	switch {
	case s.kind == list && len(s.values) > 0:
		j.command = s.values
	case s.kind == text && strings.TrimSpace(s.values[0]) != "":
		j.command = []string{"/bin/sh", "-c", s.values[0]}
	default:
		return errors.New(`command must be a list such as ["python3", "agent.py"], or one string for the shell`)
	}
	return nil
}

func (j *job) resolve(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(j.dir, path)
}

// accepts returns the kinds of value that suit a flag, and an example.
func accepts(flag *pflag.Flag) (kind, string) {
	switch option.KindOf(flag) {
	case option.Switch:
		return boolean, "true"
	case option.Allowed, option.Restricted, option.Paths:
		return list | text, `["a", "b"]`
	case option.Pairs, option.Variables:
		return list | text, `["NAME=value"]`
	case option.Duration:
		return text | number, `"90s"`
	case option.Time:
		return text | number | dateTime, `"8h"`
	case option.Number:
		return number, "60"
	}
	return text, `"text"`
}

func (j *job) unknown(key []string, name string) error {
	written := strings.Join(key, ".")
	if last := optionName(key[len(key)-1:]); len(key) > 1 && (last == commandKey || j.lookup(last) != nil) {
		return fmt.Errorf("unknown key %.80q; move %s above the [%.40s] line", written, last, key[0])
	}
	known := []string{commandKey}
	j.flags.VisitAll(func(flag *pflag.Flag) {
		if j.lookup(flag.Name) != nil {
			known = append(known, flag.Name)
		}
	})
	nearest := policy.Nearest(fmt.Sprintf("%.80s", name), known)
	return fmt.Errorf("unknown key %.80q; did you mean %q? The keys are command and the flags of 'deadbolt run'", written, nearest)
}

// readText returns a file's text without a byte-order mark, with \n line ends.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > MaxSize:
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB", path)
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return nil, fmt.Errorf("%s is not UTF-8 text (it may be UTF-16 or Latin-1); save it as UTF-8", path)
	}
	return []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(data), "\ufeff"))), nil
}
