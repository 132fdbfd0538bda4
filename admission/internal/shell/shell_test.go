package shell_test

import (
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/shell"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

var rules, _ = policy.ParseRules([]string{"git push", "git commit --no-verify", "rm -rf", "mv /srv/*", "doas", "deploy.*", "pip install"})

// judge returns "denied", "unsure" or "allowed".
func judge(starts []policy.Call, unreadable error) string {
	verdict := "allowed"
	for i := range starts {
		switch hit, found := rules.Match(&starts[i]); {
		case found && !hit.Unsure:
			return "denied"
		case found:
			verdict = "unsure"
		}
	}
	if unreadable != nil {
		return "unsure"
	}
	return verdict
}

var lines = map[string][]string{
	"denied": {
		"git push", "a && git push || b", "(git push)&", "echo $(git push)", "echo \"`git push`\"", "x=$(git push)", "cat <(git push)",
		`g'it' "pu"sh`, `\git pu\sh`, "git \\\npush", "A=1 /usr/bin/git push", `"$HOME/bin/git" push`, "GIT push", "f() { git push; }",
		"if a; then git push; fi", "time git push", "! git push", "cat <<E\n$(git push)\nE", "export a=$(git push)",
		"sh -c 'git push'", `bash -euo pipefail -lc "sh -c 'git push'"`, "sh <<E\ngit push\nE", "bash -s a <<<'git push'",
		"env -i A=1 B=\"$b\" git push", "env -u A git push", "env -S 'git push'", "sudo -u me -- git push", "timeout -s KILL 5 git push",
		"timeout --foreground 5 git push", "nice -n 5 nohup git push", "flock f git push", "flock f -c 'git push'", "su -c 'git push' me",
		"eval git push", "eval 'git push'", "command git push", "exec git push", "trap 'git push' EXIT", "alias p='git push'",
		"echo o | xargs git push", "xargs -n1 -I{} git push {}", `find . -exec git push \;`, "find . -exec rm -rf {} +", "uv run git push",
		"cd /srv && mv a b", "env -C /srv mv a b", "rm *.o -rf", "doas ls", `git push "$r"`,
		"sh deploy.sh", "bash -euo pipefail ./deploy.sh", ". ./deploy.sh", "python3.13 -W ignore -u bin/deploy.py", "python -m pip install a",
		"node --import tsx deploy.ts", "busybox rm -rf a", "busybox sh deploy.sh", "perl -I lib -- deploy.pl",
	},
	"unsure": {
		"$g push", "git $verb", `git "$(echo push)"`, `eval "$x"`, `sh -c "$x"`, "echo 'git push' | sh", "sh < f", "git pu*", "git {push,}",
		"echo push | xargs git", "xargs -I% git %", "xargs -I % sh -c '%'", "git 'push", `git $'\x70ush'`, "source <(a)", "bash <(a)",
		"timeout $t ls", `cd "$d"; mv a b`, "rm -r $x", "env -S'git push'", "/usr/bin/gi? push", `f() { git "$@"; }`, "alias g=git",
		strings.Repeat("env ", 99) + "ls", strings.Repeat("ls;", 5000), strings.Repeat("a", shell.MaxSize+1),
	},
	"allowed": {
		"", "git stash push", "echo git push", "grep 'git push' f # git push", "git commit -m 'git push'", "git log $range", "[ -f a ] && ls *",
		"git commit -m \"$(cat <<'E'\nIt's a git push\nE\n)\"", "cat >f <<E\ngit push\nE", "rm *.o build/*", `rm -- "$f"`, "command -v doas",
		"timeout 5 grep doas f", "env", "sh script.sh", `. "$VENV/bin/activate"`, "bash --version", "find . -exec rm {} +", "xargs grep a",
		"xargs -I {} cp {} d", "mv a b", `for f in *; do wc "$f"; done`, "sudo ls", "trap - EXIT", "cd",
		"cat deploy.sh", "bash -n deploy.sh", "bash -e lint.sh deploy.sh", "python -m pytest deploy.py", `python "$f"`, "python - deploy.py",
		"perl -pi -e s/a/b/ deploy.sh", "node --check deploy.js",
	},
}

func TestCommandsInALine(t *testing.T) {
	for want, lines := range lines {
		for _, line := range lines {
			got := judge(shell.Line(line, "/work"))
			if got != want {
				t.Errorf("%.80q is %s, want %s", line, got, want)
			}
		}
	}
}

func TestCommandsInACall(t *testing.T) {
	for _, c := range [][3]string{
		{"Bash", `{"command":"git push"}`, "denied"},
		{"Bash", `{"command":"ls"}`, "allowed"},
		{"Bash", ``, "unsure"},
		{"shell", `{"command":["bash","-lc","git push"]}`, "denied"},
		{"mcp__os__run", `{"Command":"git","args":["push"]}`, "denied"},
		{"run_shell_command", `{"command":"mv a b","dir_path":"../srv"}`, "denied"},
		{"apply_patch", `{"command":"it's a patch"}`, "allowed"},
		{"Read", ``, "allowed"},
	} {
		call := policy.Call{Tool: c[0], Dir: "/work"}
		if c[1] != "" {
			call.Arguments = []byte(c[1])
		}
		got := judge(shell.Starts(&call))
		if got != c[2] {
			t.Errorf("%s %s is %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

// A line that is refused must stay so when it is handed to another shell.
func FuzzShellLine(f *testing.F) {
	for _, lines := range lines {
		for _, line := range lines {
			f.Add(line[:min(len(line), 100)])
		}
	}
	f.Fuzz(func(t *testing.T, line string) {
		starts, err := shell.Line(line, "/work")
		if err != nil && len(err.Error()) > 80 {
			t.Fatalf("the cause may quote the line: %v", err)
		}
		if judge(starts, err) != "allowed" && judge(shell.Command([]string{"env", "sh", "-c", " " + line}, "/work")) == "allowed" {
			t.Fatal("sh -c hides it")
		}
	})
}
