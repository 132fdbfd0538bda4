// Package layout turns runs, reports, requests and logs into text for people.
package layout

import (
	"fmt"
	"math"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"golang.org/x/term"
)

const unlimited = math.MaxInt32

// screenSize returns the size of the terminal that is standard output, if it is one.
func screenSize() (width, height int) {
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || width <= 0 || height <= 0 {
		return unlimited, unlimited
	}
	return width, height
}

// tabulate lines up the tab-separated cells of rows.
func tabulate(rows []string) []string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(rows, "\n")) // a row is padded only once it has ended
	table.Flush()
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}

// clip cuts a line to at most width columns. It takes what may be a wide
// character for one, which at worst cuts early.
func clip(line string, width int) string {
	for i, r := range line {
		width--
		if r >= 0x1100 && !unicode.Is(unicode.Mn, r) {
			width--
		}
		if width < 0 {
			return line[:i]
		}
	}
	return line
}

func ellipsis(s string, width int) string {
	if clip(s, width) == s {
		return s
	}
	return clip(s, width-1) + "…"
}

// span writes a duration in its two largest units.
func span(d time.Duration) string {
	switch s := int64(max(0, d) / time.Second); {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	case s < 86400:
		return fmt.Sprintf("%dh%02dm", s/3600, s%3600/60)
	default:
		return fmt.Sprintf("%dd%02dh", s/86400, s%86400/3600)
	}
}

func cpuTime(seconds float64) string {
	if seconds < 60 {
		return fmt.Sprintf("%.1fs", seconds)
	}
	return span(time.Duration(seconds) * time.Second)
}

func size(bytes uint64) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%.0fM", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1fG", float64(bytes)/(1<<30))
}
