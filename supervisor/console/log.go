package console

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

// logEnd is how many bytes of a log the page shows.
const logEnd = 128 << 10

// A tail keeps the end of what is written to it.
type tail struct {
	kept []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p...)
	if extra := len(t.kept) - logEnd; extra > 0 {
		t.kept, t.cut = t.kept[:copy(t.kept, t.kept[extra:])], true
	}
	return len(p), nil
}

// log answers with the end of the output of ?run=ID, without its colours.
func (c *Console) log(r *http.Request) (any, error) {
	var t tail
	err := control.Logs(r.Context(), c.config.Gate, r.FormValue("run"), &t, control.LogOptions{Skipped: func() { t.cut = true }})
	text := regexp.MustCompile("\x1b\\[[0-9;:]*m").ReplaceAllString(string(t.kept), "")
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	return map[string]any{"text": strings.Join(digest.Lines(text), "\n"), "cut": t.cut}, err
}
