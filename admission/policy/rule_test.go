package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// verdict is "yes", "no", or "maybe" for a match that rests on what cannot be read.
func verdict(t testing.TB, rule string, call policy.Call) string {
	t.Helper()
	rules, err := policy.ParseRules([]string{rule})
	if err != nil {
		t.Fatal(err)
	}
	switch hit, found := rules.Match(&call); {
	case !found:
		return "no"
	case hit.Unsure:
		return "maybe"
	}
	return "yes"
}

// startOf makes a start in /work of a line of words. A last word "..." stands for unread ones.
func startOf(line string) policy.Call {
	line, more := strings.CutSuffix(line, " ...")
	words := strings.Split(line, " ")
	program := &policy.Program{Names: strings.Split(words[0], ">"), Words: words[1:], More: more}
	return policy.Call{Kind: policy.Start, Dir: "/work", Program: program}
}

var startCases = []struct{ rule, yes, no, maybe string }{
	{"sudo", "sudo|/usr/bin/sudo ls|./s>/bin/sudo|x>-sudo|sudo ...", "sudoedit|sudo-rs|ls sudo|/sudo/ls", ""},
	{"Grep", "", "grep x", ""},
	{"sudo()", "", "sudo", ""},
	{"python*", "python3.12 x", "ipython", ""},
	{
		"git push", "git push|git -C . push -f|git -c a=b --no-pager push|git-push origin|g>git push|git push ...",
		"git|git stash push|git log --grep push|git --git-dir=x stash push|git pushy|git-lfs push|git commit ...", "git ...|git -C ...",
	},
	{"git push *", "git push|git push a b", "git pull", ""},
	{
		"git push --force", "git push o --force|git push --forc|git push --force=1",
		"git push|git push -- --force|git push --force-with-lease|git push -- ...", "git push ...",
	},
	{"git push --force*", "git push --force-with-lease", "git push --follow-tags", ""},
	{"rm -rf", "rm -rf x|rm -fr x|rm -r x -f|rm -vrf", "rm -r x|rm --force -r|rm -r -- -f|rm rf", "rm -r ..."},
	{"rm -rf /", "rm -rf /|rm -rf //|rm -r -f ..", "rm -rf /tmp|rm -rf x", ""},
	{"rm /work/data/**", "rm data|rm ./data/x|rm -f /work/x/../data/y", "rm database", ""},
	{"cat .env", "cat ./.env|cat /work/.env", "cat /.env", ""},
	{"find -delete", "find . -delete", "find . -depth -ls", ""},
	{"find -exec", "find . -exec x", "find -maxdepth 1 -ctime 1", ""},
	{"kubectl delete ns prod*", "kubectl delete ns prod-1|kubectl --context c delete ns prod", "kubectl delete ns dev|kubectl get ns prod", ""},
	{"kubectl delete -n prod", "kubectl delete pod x -n prod|kubectl -nprod delete|kubectl -n=prod delete", "kubectl delete pod x -n dev", ""},
	{"helm --namespace=prod", "helm x --namespace prod|helm --namespace=prod", "helm --namespace dev prod", ""},
	{"cargo publish", "cargo +nightly publish", "cargo build", ""},
	{"curl 'https://x.test/?a=*'", "curl https://x.test/?a=1", "curl https://x.test/", ""},
}

func TestRulesOnStarts(t *testing.T) {
	for _, c := range startCases {
		for want, lines := range map[string]string{"yes": c.yes, "no": c.no, "maybe": c.maybe} {
			for line := range strings.FieldsFuncSeq(lines, func(r rune) bool { return r == '|' }) {
				got := verdict(t, c.rule, startOf(line))
				if got != want {
					t.Errorf("rule %q, start %q: got %s, want %s", c.rule, line, got, want)
				}
			}
		}
	}
}

var toolCases = []struct{ rule, tool, arguments, want string }{
	{"WebFetch", "WebFetch", ``, "yes"},
	{"grep", "Grep", `{}`, "no"},
	{"send()", "send", ``, "yes"},
	{"git push", "git", `{}`, "no"},
	{"mcp__mail__*", "mcp__mail__send", `{}`, "yes"},
	{"mcp__mail__*", "mcp__notes__send", `{}`, "no"},
	{"send", "mcp__mail__send", `{}`, "yes"},
	{"send", "mcp__mail__re_send", `{}`, "no"},
	{"send_it", "mcp_my_mail_send_it", `{}`, "yes"},
	{"send", "MCP:send", `{}`, "yes"},
	{"w(path=**/.env)", "w", `{"path":".env"}`, "yes"},
	{"w(path=**/.env)", "w", `{"file_path":"/a/b/.ENV"}`, "yes"},
	{"w(path=**/.env)", "w", `{"paths":["a",".env/."]}`, "yes"},
	{"w(path=**/.env)", "w", `{"path":"a.env","content":".env"}`, "no"},
	{"w(path=**/.env)", "w", `{}`, "no"},
	{"*(path=**/.env)", "apply_patch", `{"command":"*** Begin Patch\n*** Update File: a\n *** Move to: b/.env\r\n"}`, "yes"},
	{"apply_patch(path=**/.env)", "apply_patch", `{"command":"*** Add File: a\n+*** Add File: .env"}`, "no"},
	{"w(path=**/.env)", "w", ``, "maybe"},
	{"w(path=**/.env)", "w", `{"path":"a","path":".env"}`, "maybe"},
	{"w(path=**/.env)", "w", `{"path":{"name":"a"}}`, "maybe"},
	{"w(path=**/.env)", "w", `[]`, "maybe"},
	{"w(path=/etc/*)", "w", `{"path":"../etc/ssh/x"}`, "yes"},
	{"w(path=/etc/*)", "w", `{"path":"file:///etc/x"}`, "yes"},
	{"w(path=/etc/*)", "w", `{"path":"etc/x"}`, "no"},
	{"w(path=/etc/*)", "w", `{"path":"~/x"}`, "no"},
	{"w(path=./secrets/*)", "w", `{"path":"/work/secrets/a"}`, "yes"},
	{"w(path=/home/u/.ssh/*)", "w", `{"path":"~/.ssh/id"}`, "maybe"},
	{"send(to=*@example.org, draft=false)", "send", `{"to":["a@b.test","c@Example.org"],"draft":false}`, "yes"},
	{"send(to=*@example.org, draft=false)", "send", `{"to":"c@example.org","draft":true}`, "no"},
	{"send(m.to=a)", "send", `{"m":[{"to":"b"},{"To":"a"}]}`, "yes"},
	{"send(m.to=a)", "send", `{"m.to":"a"}`, "yes"},
	{"send(m.to=a)", "send", `{"m":"a"}`, "no"},
	{"send(m.to=a)", "send", `{"m":"{\"to\":\"a\"}"}`, "maybe"},
	{"pay(n=100)", "pay", `{"n":1e2}`, "yes"},
	{"pay(n=100)", "pay", `{"n":null}`, "no"},
	{`q(sql="*drop, (x)*")`, "q", `{"sql":"a; DROP, (x) b"}`, "yes"},
}

func TestRulesOnToolCalls(t *testing.T) {
	for _, c := range toolCases {
		got := verdict(t, c.rule, policy.Call{Tool: c.tool, Arguments: []byte(c.arguments), Dir: "/work"})
		if got != c.want {
			t.Errorf("rule %q, %s %s: got %s, want %s", c.rule, c.tool, c.arguments, got, c.want)
		}
	}
	cut := policy.Call{Tool: "w", Arguments: []byte(`{"path":"a","text":null}`), Unread: policy.Unread{Arguments: "too large"}}
	for rule, want := range map[string]string{"w(path=b)": "no", "w(text=b)": "maybe", "w(path=/etc/*)": "maybe", "w(path=/etc/b)": "no"} {
		got := verdict(t, rule, cut)
		if got != want {
			t.Errorf("rule %q on a cut call with no folder: got %s, want %s", rule, got, want)
		}
	}
}

func TestRulesKnowAProxiedToolByBothNames(t *testing.T) {
	for _, c := range [][3]string{
		{"mcp__mail__send", "", "maybe"}, {"mcp__mail__*", "", "maybe"}, {"mcp_*", "", "maybe"}, {"mcp__mail__read", "", "no"},
		{"mcp__mail__*", "mcp__mail__send", "yes"}, {"mcp__mail__*", "mcp__chat__send", "no"}, {"Send", "", "yes"},
	} {
		got := verdict(t, c[0], policy.Call{Tool: "send", Alias: c[1], MCP: true})
		if got != c[2] {
			t.Errorf("rule %q, alias %q: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

var malformedRules = map[string]string{
	"": "empty", "Bash(git push:*)": "write 'git push'", "Bash(npm run *)": "write 'npm run'", "git push:*": "write 'git push'",
	"Read(./.env)": "write 'Read(path=**/.env)'", "WebFetch(domain:a.test)": "write 'WebFetch(url=*://a.test*)'", "Bash(*)": "write 'Bash'",
	"sudo,rm": "commas", "git push, rm -rf": "commas", "curl | sh": "one command", "/bin/rm -rf": "folder", "-rf": "must begin",
	"w(path=a": "must end", "w(path=a,b)": "KEY=PATTERN", "w(path=*.{a}) ": "quotes", "w(path=~/.ssh)": "in full", "w(a==b)": "one =",
	"git 'push": "not closed", "a\nb": "line end", "git\u00a0push": "invisible", "rm –rf": "typographic", "w(a!=b)": "KEY=PATTERN",
	"w (a=b)": "quotes", strings.Repeat("a", 1025): "over 1024", "rm " + strings.Repeat("**/", 5): "at most",
}

func TestMalformedRuleSaysHowToMendIt(t *testing.T) {
	for rule, want := range malformedRules {
		_, err := policy.ParseRule(rule)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", rule, err, want)
		}
	}
}

func TestWhichRulesNameAProgram(t *testing.T) {
	for text, want := range map[string]bool{"sudo": true, "Bash x": true, "*": true, "Bash": false, "B*": false, "mcp__a__b": false, "s()": false} {
		rule, err := policy.ParseRule(text)
		if err != nil || rule.NamesProgram([]string{"Bash"}) != want {
			t.Errorf("%q: want %v; error %v", text, want, err)
		}
	}
}

func FuzzParseRule(f *testing.F) {
	for rule := range malformedRules {
		f.Add(rule)
	}
	for _, c := range toolCases {
		f.Add(c.rule)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := policy.ParseRule(text)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\n\x1b") {
				t.Fatalf("the error is not one safe line: %q", err)
			}
			return
		}
		again, err := policy.ParseRule(rule.String())
		if err != nil || again.String() != rule.String() {
			t.Fatalf("%q does not read as itself: %q, %v", rule, again, err)
		}
	})
}

// What is hidden from the matcher must never turn a match into none.
func FuzzMatchRule(f *testing.F) {
	for _, c := range startCases {
		f.Add(c.rule, strings.Split(c.yes, "|")[0], `{}`)
	}
	for _, c := range toolCases {
		f.Add(c.rule, c.tool, c.arguments)
	}
	f.Fuzz(func(t *testing.T, rule, line, arguments string) {
		_, err := policy.ParseRule(rule)
		if err != nil || len(line) > 500 {
			return
		}
		if verdict(t, rule, policy.Call{Tool: line, Arguments: []byte(arguments)}) != "no" && verdict(t, rule, policy.Call{Tool: line}) == "no" {
			t.Fatal("a call escapes by leaving out its arguments")
		}
		call := startOf(line)
		for matched := verdict(t, rule, call) != "no"; matched && len(call.Program.Words) > 0; {
			call.Program.Words, call.Program.More = call.Program.Words[:len(call.Program.Words)-1], true
			if verdict(t, rule, call) == "no" {
				t.Fatalf("a start escapes when only %q can be read", call.Program.Words)
			}
		}
	})
}

func BenchmarkHundredRules(b *testing.B) {
	var texts []string
	for i := range 50 {
		texts = append(texts, fmt.Sprintf("git verb%d --force", i), fmt.Sprintf("tool%d(path=**/.env)", i))
	}
	rules, _ := policy.ParseRules(texts)
	b.Run("parse", func(b *testing.B) {
		for b.Loop() {
			_, _ = policy.ParseRules(texts)
		}
	})
	for _, line := range []string{"/bin/true", "git -C . status --short"} {
		call := startOf(line)
		b.Run(line, func(b *testing.B) {
			for b.Loop() {
				rules.Match(&call)
			}
		})
	}
}
