package layout

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

// markdownRows keeps a summary well within the 1 MiB that GitHub takes.
const markdownRows = 100

// Markdown prints d for the summary of a CI job. Unless all is set, long lists are cut.
func Markdown(w io.Writer, d *digest.Digest, all bool) error {
	most := markdownRows
	if all {
		most = unlimited
	}
	out := bufio.NewWriter(w)
	leftOut := func(total int) {
		if total > most {
			fmt.Fprintf(out, "\nAnd %d more; `--all` shows them.\n", total-most)
		}
	}
	fmt.Fprintln(out, markdown(digestHeadline(d)))
	if len(d.Attention) > 0 {
		fmt.Fprint(out, "\n### Needs attention\n\n")
	} else if len(d.Runs) > 0 {
		fmt.Fprintln(out, "\nNothing needs attention.")
	}
	for _, f := range d.Attention[:min(most, len(d.Attention))] {
		name := ""
		if f.Name != "" {
			name = codeSpan(f.Name) + ": "
		}
		fmt.Fprintln(out, "- "+name+markdown(f.Text))
	}
	leftOut(len(d.Attention))
	for _, rows := range [][]string{runRows(d.Runs), modelRows(d.Models), denialRows(d.Denials, d.Labels())} {
		if len(rows) == 1 {
			continue
		}
		fmt.Fprintln(out)
		for i, row := range rows[:min(len(rows), most+1)] {
			cells := strings.Split(row, "\t")
			for j, cell := range cells {
				cells[j] = markdown(cell)
			}
			fmt.Fprintln(out, "|", strings.Join(cells, " | "), "|")
			if i == 0 {
				fmt.Fprintln(out, strings.Repeat("| --- ", len(cells))+"|")
			}
		}
		leftOut(len(rows) - 1)
	}
	return out.Flush()
}

var plainWord = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([-+]|[('×]*[\pL\pN…]+([.:]\pN+|'s)?[)',;:.]*)$`)
})

// markdown makes code of each word that is not plainly a word or a number. Backslashes
// would not do: they keep no page from making links, mentions and formulas.
func markdown(text string) string {
	words := strings.Fields(admission.Printable(text))
	for i, word := range words {
		if !plainWord().MatchString(word) {
			core := cmp.Or(strings.TrimRight(word, ",;"), word)
			words[i] = codeSpan(core) + word[len(core):]
		}
	}
	return strings.Join(words, " ")
}

// codeSpan escapes, as Printable would, the two characters that could end a span or a cell.
func codeSpan(text string) string {
	return "`" + strings.NewReplacer("`", `\u0060`, "|", `\u007c`).Replace(text) + "`"
}
