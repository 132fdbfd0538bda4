package layout

import (
	"fmt"
	"io"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

// Policy prints what binds a run, a flag to a line.
func Policy(out io.Writer, b digest.Binding) error {
	lines := b.Limits()
	if len(b.Clips) > 0 {
		lines = append(lines, "clipped: "+strings.Join(b.Clips, ", "))
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}
