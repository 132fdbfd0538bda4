package agents

import (
	"iter"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// assigned returns the value that the text of a .env file gives a variable.
func assigned(text, name string) (value string) {
	if !strings.Contains(text, name) {
		return ""
	}
	assignment := regexp.MustCompile(`(?m)^[\s\x{feff}]*(?:export\s+)?` + name + `[ \t]*[=:][ \t"'` + "`" + `]*([^\s#"'` + "`]*)")
	for _, match := range assignment.FindAllStringSubmatch(text, -1) {
		value = match[1]
	}
	return value
}

// HiddenSettings returns the Settings of a meter's caller. A coding agent has
// none, as [Meter] follows its own way of finding an address.
func HiddenSettings(process procgroup.Identity) func(variable string) iter.Seq2[string, string] {
	read := sync.OnceValues(func() (launch, map[string]string) {
		p := process.Program()
		if recognize(p) != "" {
			return launch{}, nil
		}
		l := launch{args: p.Args, env: p.Env, dir: p.Dir}
		return l, l.dotEnvFiles()
	})
	return func(variable string) iter.Seq2[string, string] {
		return func(yield func(source, value string) bool) {
			l, files := read()
			if !yield("the job's environment", l.getenv(variable)) {
				return
			}
			for file, text := range files {
				if !yield(file, assigned(text, variable)) {
					return
				}
			}
		}
	}
}

// dotEnvFiles returns, by path, the text of the files that a program may load its
// variables from: those among its arguments, and the nearest to its folder and to its script.
func (l launch) dotEnvFiles() map[string]string {
	const firstArgs = 16
	files, starts := map[string]string{}, []launch{l}
	for i, arg := range l.args[:min(len(l.args), firstArgs)] {
		file := l.path(arg[strings.LastIndex(arg, "=")+1:])
		switch {
		case strings.Contains(filepath.Base(file), ".env"):
			files[file] = readSmall(file)
		case i > 0 && slices.Contains([]string{".py", ".js", ".mjs", ".cjs", ".ts", ".rb"}, filepath.Ext(file)):
			starts = append(starts, launch{dir: filepath.Dir(file)})
		}
	}
	for _, start := range starts {
		for _, dir := range start.upward() {
			usual, local := filepath.Join(dir, ".env"), filepath.Join(dir, ".env.local")
			files[usual], files[local] = readSmall(usual), readSmall(local)
			if files[usual]+files[local] != "" {
				break
			}
		}
	}
	return files
}
