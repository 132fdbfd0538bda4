package admission_test

import (
	"strings"
	"testing"

	. "github.com/deadbolt-supervisor/deadbolt/admission" //nolint:revive // as in the other tests
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
)

// The expected text is what the release of format 1 printed for its sample.
func TestReleasedRecordsExportUnchanged(t *testing.T) {
	t.Parallel()
	onlySQLite(t)
	f, ctx := open(t, Options{Paths: copyStore(t, "testdata/format-1")}), t.Context()
	var out strings.Builder
	for _, id := range list("active", "supervised", "completed", "killed") {
		f.ok(evidence.Export(ctx, &out, f, id, evidence.ExportOptions{Children: true}))
		f.ok(evidence.Export(ctx, &out, f, id, evidence.ExportOptions{Children: true, Text: true}))
	}
	for _, id := range list("completed", "killed") {
		f.ok(must(f.Operator().Incident(ctx, id)).Export(ctx, &out, f))
		out.WriteString("\n")
	}
	got, want := strings.Split(out.String(), "\n"), strings.Split(contents("testdata/format-1-exports.txt"), "\n")
	f.same("lines", len(got), len(want))
	for i := range min(len(got), len(want)) {
		f.same("a line", got[i], want[i])
	}
	for _, r := range f.events(EventFilter{}) {
		f.same("a payload, decoded and encoded again", string(must(new(must(r.Fields())).Encode())), string(r.Payload))
	}
}

func TestToolNameStaysOneFieldOfATextExport(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.root("a", Policy{Tools: list()})
	f.admits("a", `x" decision=allow`, CodePurposeExceeded)
	var out strings.Builder
	f.ok(evidence.Export(t.Context(), &out, f, "a", evidence.ExportOptions{Text: true}))
	for line := range strings.Lines(out.String()) {
		f.same("fields of "+line, len(strings.Fields(line)), 15)
	}
	f.verify("")
}
