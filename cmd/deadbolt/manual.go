package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Cobra's own generator would link a Markdown and a YAML library into a binary
// that starts on every hook call, and would read help text as Markdown.
func newManual() *cobra.Command {
	return &cobra.Command{
		Use:     "manual FOLDER",
		Short:   "Write a manual page for every command",
		Example: "  deadbolt manual ~/.local/share/man/man1",
		Hidden:  true,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			for _, each := range documented(cmd.Root()) {
				if err := os.WriteFile(filepath.Join(args[0], manualName(each)+".1"), []byte(manualPage(each)), 0o644); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// documented returns cmd and every command under it that the help lists.
func documented(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, sub := range subcommands(cmd) {
		all = append(all, documented(sub)...)
	}
	return all
}

func subcommands(cmd *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(cmd.Commands()), func(sub *cobra.Command) bool { return !sub.IsAvailableCommand() })
}

func synopsis(cmd *cobra.Command) string {
	if cmd.HasAvailableSubCommands() && cmd.Use == cmd.Name() {
		return cmd.CommandPath() + " COMMAND"
	}
	return cmd.UseLine()
}

func description(cmd *cobra.Command) string { return cmp.Or(cmd.Long, cmd.Short+".") }

type flagText struct{ name, value, usage string }

func describeFlags(flags *pflag.FlagSet) (texts []flagText) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		text := flagText{name: "--" + flag.Name}
		if flag.Shorthand != "" {
			text.name = "-" + flag.Shorthand + ", " + text.name
		}
		text.value, text.usage = pflag.UnquoteUsage(flag)
		switch flag.DefValue {
		case "", "0", "0s", "false", "[]":
		default:
			text.usage += " (default " + flag.DefValue + ")"
		}
		texts = append(texts, text)
	})
	return texts
}

func manualName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func manualPage(cmd *cobra.Command) string {
	var page strings.Builder
	add := func(format string, texts ...string) {
		escaped := make([]any, len(texts))
		for i, text := range texts {
			escaped[i] = roff(text)
		}
		fmt.Fprintf(&page, format+"\n", escaped...)
	}
	add(`.TH "%s" 1 "" "deadbolt %s"`, strings.ToUpper(manualName(cmd)), cmd.Root().Version)
	add(".SH NAME\n%s \\- %s", manualName(cmd), cmd.Short)
	add(".SH SYNOPSIS\n%s", synopsis(cmd))
	add(".SH DESCRIPTION\n%s", description(cmd))
	if cmd.HasAvailableSubCommands() {
		add(".SH COMMANDS")
	}
	for _, sub := range subcommands(cmd) {
		add(".TP\n\\fB%s\\fR(1)\n%s", manualName(sub), sub.Short)
	}

	cmd.InitDefaultHelpFlag() // also brings in the parents' flags
	add(".SH OPTIONS")
	for _, flag := range describeFlags(cmd.Flags()) {
		add(".TP\n\\fB%s\\fR \\fI%s\\fR\n%s", flag.name, flag.value, flag.usage)
	}
	if cmd.HasExample() {
		add(".SH EXAMPLES\n.nf\n%s\n.fi", cmd.Example)
	}
	if cmd.HasParent() {
		add(".SH SEE ALSO\n\\fB%s\\fR(1)", manualName(cmd.Parent()))
	}
	return page.String()
}

// roff escapes text so that it is printed as it is, and can be pasted into a shell.
func roff(text string) string {
	var out strings.Builder
	lineStart := true
	escapes := map[rune]string{'-': `\-`, '\\': `\(rs`, '\'': `\(aq`, '`': `\(ga`, '~': `\(ti`}
	for _, r := range strings.TrimRight(text, "\n") {
		switch {
		case r == '.' && lineStart:
			out.WriteString(`\&.`)
		case escapes[r] != "":
			out.WriteString(escapes[r])
		case r > '~':
			fmt.Fprintf(&out, `\[u%04X]`, r)
		default:
			out.WriteRune(r)
		}
		lineStart = r == '\n'
	}
	return out.String()
}
