//go:build interop

package acceptance_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// docBlock is a fenced block of a page of the manual.
type docBlock struct{ language, text string }

// clientDocs returns the examples of docs/clients.md, with those of its last section, on Hermes, apart.
func clientDocs(t *testing.T, w *harness.World) (clients, hermes []docBlock) {
	before, after, _ := strings.Cut(w.Read(harness.Source(t, "docs", "clients.md")), "\n## Hermes\n")
	return fencedBlocks(t, before), fencedBlocks(t, after)
}

func docBlocks(t *testing.T, w *harness.World, page string) []docBlock {
	return fencedBlocks(t, w.Read(harness.Source(t, "docs", page)))
}

func fencedBlocks(t *testing.T, text string) []docBlock {
	var blocks []docBlock
	for _, match := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$").FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, docBlock{match[1], match[2]})
	}
	if len(blocks) == 0 {
		t.Fatalf("this text has no examples:\n%s", text)
	}
	return blocks
}

// Every block of the page is either a file, named by its first line, or a
// console session, whose output must be as shown.
func TestInteropClientDocs(t *testing.T) {
	t.Parallel()
	w := clientWorld(t)
	w.Setenv("PATH", strings.Join([]string{filepath.Dir(w.Bin), filepath.Dir(clientPython(t, agentsPython)), w.Sh("printf %s $PATH").Stdout}, ":"))
	w.Sh(`mkdir node_modules && ln -s "$1/sidecar/node" node_modules/deadbolt-supervisor-client && ln -s "$1/sidecar" .`, harness.Source(t)).Exits(0)

	var script, shown strings.Builder
	blocks, _ := clientDocs(t, w)
	for _, block := range blocks {
		if block.language != "console" {
			name := regexp.MustCompile(`^(?:#|//) (\w+\.\w+)\n`).FindStringSubmatch(block.text)
			if name == nil {
				t.Fatalf("this example names no file, so nothing runs it:\n%s", block.text)
			}
			w.Write(name[1], block.text)
			continue
		}
		for line := range strings.Lines(block.text) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				script.WriteString(command)
			} else {
				shown.WriteString(line)
			}
		}
	}
	want := "^" + strings.ReplaceAll(regexp.QuoteMeta(shown.String()), "…", ".*") + "$"
	result := w.Sh("set -e; trap 'kill $!' EXIT\n" + script.String()).Exits(0)
	result.Check(regexp.MustCompile(want).MatchString(result.Stdout), "want the output that the page shows:\n%s", &shown)
}

// The page's commands and settings, with a stand-in playing Hermes between them.
func TestInteropClientHermesDocs(t *testing.T) {
	t.Parallel()
	w := clientWorld(t)
	w.Setenv("PYTHON", clientPython(t, oldestPython))
	w.Sh(`ln -s "$1" .`, harness.Source(t, "sidecar")).Exits(0)
	fill := strings.NewReplacer("9782", clientFreePort(t), "/home/you", w.Home)
	_, blocks := clientDocs(t, w)
	if len(blocks) != 3 {
		t.Fatalf("want a set-up, settings and an approval, not %d examples", len(blocks))
	}
	w.Write("home/.hermes/config.yaml", fill.Replace(blocks[1].text))
	w.Sh(`set -e; trap 'kill $!' EXIT
hermes() { PYTHONPATH=$PYTHONPATH:sidecar/hermes $PYTHON "$standIn" "$@"; }
standIn=$1
`+fill.Replace(blocks[0].text)+`
review_file=$(hermes prepare notes.txt hello)
fingerprint=$(deadbolt action inspect --file "$review_file" | sed -n 's/^fingerprint=//p')
`+blocks[2].text+`
hermes commit "$(basename "$review_file" .json)"
cat ~/artifacts/notes.txt`, harness.Source(t, "acceptance/testdata/clients/hermes.py")).Exits(0).StdoutHas("'completed': True", "\nhello")
}
