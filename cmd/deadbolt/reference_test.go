package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

const (
	referencePath    = "../../docs/commands.md"
	referenceCommand = "go test ./cmd/deadbolt -run TestReference -update"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

func TestReferenceIsCurrent(t *testing.T) {
	want := reference(newRoot())
	if *update {
		if err := os.WriteFile(referencePath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(referencePath); err != nil || string(got) != want {
		t.Errorf("docs/commands.md does not match the help (read error: %v); run: %s", err, referenceCommand)
	}
}

// reference renders the help of every command as one Markdown page.
func reference(root *cobra.Command) string {
	var page strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&page, format+"\n", args...) }
	addFlags := func(flags []flagText) {
		if len(flags) > 0 {
			add("\n| Flag | Meaning |\n| --- | --- |")
		}
		for _, flag := range flags {
			add("| `%s` | %s |", strings.TrimSpace(flag.name+" "+flag.value), markdown(flag.usage))
		}
	}

	add("# Commands\n\n<!-- Generated from the help texts by: %s -->", referenceCommand)
	add("\nThis page holds what `deadbolt COMMAND --help` prints. `RUN` is a run's id or name.")
	for _, group := range root.Groups() {
		add("\n| %s | |\n| --- | --- |", strings.TrimSuffix(group.Title, ":"))
		for _, cmd := range subcommands(root) {
			if cmd.GroupID == group.ID {
				add("| [`%s`](#%s) | %s |", cmd.Name(), manualName(cmd), markdown(cmd.Short))
			}
		}
	}
	add("\n`deadbolt --version` prints the version, and `deadbolt completion SHELL` a completion script.")

	for _, cmd := range documented(root)[1:] {
		add("\n%s %s", strings.Repeat("#", len(strings.Fields(cmd.CommandPath()))), cmd.CommandPath())
		add("\n```text\n%s\n```", synopsis(cmd))
		for paragraph := range strings.SplitSeq(description(cmd), "\n\n") {
			if strings.HasPrefix(paragraph, " ") {
				add("\n```text\n%s\n```", unindent(paragraph))
			} else {
				add("\n%s", markdown(paragraph))
			}
		}
		addFlags(describeFlags(cmd.LocalFlags()))
		add("\n```sh\n%s\n```", unindent(cmd.Example))
	}
	return page.String()
}

// markdown keeps plain text from being read as markup.
var markdown = strings.NewReplacer(`\`, `\\`, "*", `\*`, "|", `\|`, "<", `\<`, "~", `\~`, "`", "\\`").Replace

func unindent(text string) string { return strings.ReplaceAll("\n"+text, "\n  ", "\n")[1:] }

var (
	// Just enough of the shell for the examples: a call ends at an operator or a
	// comment, and a word may be quoted or be arithmetic.
	exampleCall = regexp.MustCompile(`deadbolt((?: +(?:'[^']*'|"[^"]*"|\$\(\(.*\)\)|[^\s;&|>#)]+))*)`)
	exampleWord = regexp.MustCompile(`'[^']*'|"[^"]*"|\$\(\(.*\)\)|\S+`)
)

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	for _, cmd := range documented(newRoot()) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
		for _, call := range exampleCall.FindAllStringSubmatch(cmd.Example, -1) {
			words := exampleWord.FindAllString(call[1], -1)
			for i, word := range words {
				if words[i] = strings.Trim(word, `'"`); strings.HasPrefix(word, "$((") {
					words[i] = "4000000000"
				}
			}
			if err := parseOnly(words); err != nil {
				t.Errorf("%s: %v", call[0], err)
			}
		}
	}
}

func parseOnly(words []string) error {
	cmd, args, err := newRoot().Find(words)
	if err != nil {
		return err
	}
	if err := cmd.ParseFlags(args); err != nil {
		return err
	}
	if err := cmd.ValidateArgs(cmd.Flags().Args()); err != nil {
		return err
	}
	return cmd.ValidateRequiredFlags()
}
