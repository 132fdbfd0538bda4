package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// unwrap reports the commands that the named program starts for its arguments.
func (r *reader) unwrap(name string, args []word, redirects []*syntax.Redirect) {
	if policy.IsShell(name) {
		r.shell(args, redirects)
	}
	switch name {
	case "source", ".":
		if len(args) > 0 {
			r.file(args[0], redirects)
			r.report(programOf(args[0].base(), args[1:]))
		}
	case "eval":
		r.join(args)
	case "trap":
		args = slices.DeleteFunc(slices.Clone(args), word.isOption)
		r.join(args[:min(1, len(args))])
	case "alias":
		for _, arg := range args {
			_, arg.text, _ = strings.Cut(arg.text, "=")
			if arg.text != "" || arg.unknown {
				r.join([]word{arg, {text: `"$@"`}})
			}
		}
	case "cd", "pushd":
		r.enter(append([]word{{}}, args...)[len(args)])
	case "command":
		if len(args) == 0 || !strings.EqualFold(args[0].text, "-v") {
			r.wrapped(args, 0, redirects)
		}
	case "env", "sudo", "doas", "exec", "builtin", "nohup", "nice", "ionice", "setsid", "stdbuf", "time", "busybox", "watch",
		"strace", "unshare", "setpriv", "caffeinate", "xcrun", "npx", "bunx", "uvx":
		r.wrapped(args, 0, redirects)
	case "timeout", "gtimeout", "flock", "chroot", "taskset", "chrt", "su", "runuser", "script":
		r.wrapped(args, 1, redirects)
	case "npm", "pnpm", "yarn", "bundle", "uv", "poetry", "pipenv":
		if len(args) > 0 && (args[0].text == "exec" || args[0].text == "run") {
			r.wrapped(args[1:], 0, redirects)
		}
	case "xargs", "parallel":
		r.wrapped(append(filledIn(args, placeholder(args), false), word{unknown: true, splits: true}), 0, nil)
	case "find":
		r.find(args)
	}
}

// wrapped reports the command that follows a wrapper's options, its variables and
// that many operands. Any word after an option may be its value, or the command.
func (r *reader) wrapped(args []word, operands int, redirects []*syntax.Redirect) {
	for i, arg := range args {
		previous := args[max(0, i-1)]
		afterOption := i > 0 && previous.isOption() && previous.text != "--" && !strings.Contains(previous.text, "=")
		switch {
		case arg.isOption() && strings.ContainsAny(arg.text, " \t\n"): // as in env -S'git push'
			r.fail(errScript)
		case arg.isOption(), strings.Contains(strings.SplitN(arg.text, " ", 2)[0], "=") && !arg.splits && !afterOption:
		case operands > 0 && !afterOption && !arg.splits:
			operands--
		default:
			if strings.ContainsAny(arg.text, " \t\n;&|") { // as in flock -c 'git push'
				r.join(args[i:])
			} else {
				r.command(args[i:], redirects)
			}
			if !afterOption {
				return
			}
			if previous.text == "-C" || previous.text == "--chdir" {
				r.enter(arg)
			}
			// Had the option no value, this word was an operand, and the next may be the command.
			if operands > 0 {
				r.command(args[i+1:], redirects)
			}
		}
	}
}

// join reads words as eval does.
func (r *reader) join(words []word) {
	texts := make([]string, len(words))
	for i, w := range words {
		if w.unknown {
			r.fail(errScript)
			return
		}
		texts[i] = w.text
	}
	r.script(strings.TrimPrefix(strings.Join(texts, " "), "-- "))
}

// shell reads what a shell is given with -c or on its standard input.
func (r *reader) shell(args []word, redirects []*syntax.Redirect) {
	letters := ""
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg.text == "--version" || arg.text == "--help":
			return
		case arg.text == "--rcfile" || arg.text == "--init-file":
			i++
		case !arg.unknown && strings.HasPrefix(arg.text, "--"):
		case !arg.unknown && (arg.isOption() || strings.HasPrefix(arg.text, "+")):
			letters += arg.text
			i += strings.Count(strings.ToLower(arg.text), "o") // as in -euo pipefail
		case strings.Contains(letters, "c"):
			r.join(args[i : i+1])
			return
		case !strings.Contains(letters, "s"):
			r.file(arg, redirects)
			return
		}
	}
	r.file(word{text: "/dev/stdin"}, redirects)
}

// file reads a script that is the shell's standard input. Any other stays unseen.
func (r *reader) file(script word, redirects []*syntax.Redirect) {
	switch {
	case strings.HasPrefix(script.text, "/dev/") || strings.HasPrefix(script.text, "/proc/"):
		text, known := input(redirects)
		r.join([]word{{text: text, unknown: !known}})
	case script.base() == "" && !script.operand:
		r.fail(errScript)
	}
}

func (r *reader) find(args []word) {
	for i, arg := range args {
		if !slices.Contains([]string{"-exec", "-execdir", "-ok", "-okdir"}, arg.text) || !r.afford(len(args)) {
			continue
		}
		command := args[i+1:]
		end := slices.IndexFunc(command, func(w word) bool { return w.text == ";" || w.text == "+" })
		if end >= 0 {
			command = command[:end]
		}
		r.command(filledIn(command, "{}", true), nil)
	}
}

// placeholder returns the text in place of which xargs puts its input.
func placeholder(args []word) string {
	for i, arg := range args {
		for _, option := range []string{"-I", "-J", "-i", "--replace="} {
			text, found := strings.CutPrefix(arg.text, option)
			switch {
			case found && text != "":
				return text
			case found && option != "-i" && i+1 < len(args) && args[i+1].text != "":
				return args[i+1].text
			}
		}
	}
	return "{}"
}

// filledIn returns a copy of words in which those that hold the placeholder are
// unknown. It drops the option that names the placeholder.
func filledIn(words []word, placeholder string, files bool) (filled []word) {
	for i, w := range words {
		before, _, holds := strings.Cut(w.text, placeholder)
		switch {
		case holds && i > 0 && w.text == placeholder && slices.Contains([]string{"-I", "-J"}, words[i-1].text):
			filled = filled[:len(filled)-1]
		case holds && slices.Contains([]string{"-I", "-J", "-i", "--replace="}, before):
		case holds:
			filled = append(filled, word{text: before, unknown: true, operand: files && !w.isOption()})
		default:
			filled = append(filled, w)
		}
	}
	return filled
}
