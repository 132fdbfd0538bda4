//go:build campaign && linux

package campaign

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// A run that is denied without end must fill no disk, and lose no count.
func TestFloodOfDenials(t *testing.T) {
	begin(t)
	counts, calls := newTally(t), sized(5_000, 1_000_000)
	for kind, tool := range map[string]func(n int) string{
		"equal":     func(int) string { return "write" },
		"differing": func(n int) string { return fmt.Sprintf("%s%08d", strings.Repeat("t", 120), n) },
	} {
		play(t, kind+" calls", func(r *round) {
			ctx, folder := t.Context(), t.TempDir()
			r.must(os.Chmod(folder, 0o700))
			gate, err := admission.Open(ctx, admission.Options{Paths: admission.Paths{DB: filepath.Join(folder, "gate.db")}})
			r.must(err)
			defer gate.Close()
			_, err = gate.Issue(ctx, "job", admission.Lease{Activity: true})
			r.must(err)
			r.must(gate.SetPolicy(ctx, "job", admission.Policy{Tools: []string{"read"}}))

			var denied atomic.Int64
			playAll(t, calls, 32, func(n int) {
				if n%1000 == 0 { // an allowed call keeps the lease
					_, _ = gate.Admit(ctx, admission.Request{Run: "job", Tool: "read"})
				}
				decision, err := gate.Admit(ctx, admission.Request{Run: "job", Tool: tool(n)})
				if err == nil && decision.Code == admission.CodePurposeExceeded {
					denied.Add(1)
				}
			})
			tallies, err := gate.Operator().TalliesOf(ctx, []string{"job"})
			r.must(err)
			var counted int64
			for _, tally := range tallies["job"] {
				if tally.Code != "" {
					counted += tally.Count
				}
			}
			if denied.Load() != int64(calls) || counted != int64(calls) {
				r.Fatalf("of %d calls, %d were denied and %d counted", calls, denied.Load(), counted)
			}

			files, err := os.ReadDir(folder)
			r.must(err)
			var size int64
			for _, file := range files {
				info, err := file.Info()
				r.must(err)
				size += info.Size()
			}
			if size >= 10e6 {
				r.Fatalf("the store and its mirror take %d bytes", size)
			}
			counts.sum("denials", calls)
			counts.sum("bytes after "+kind+" calls", int(size))
		})
	}
}
