package main

import (
	"fmt"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/original"
)

func init() { register("import", benchImport) }

// benchImport times the import of a store of DeadBolt 2.0, with a thousand records a run.
func benchImport(b *B) {
	records := 1_000_000
	if b.Quick {
		records /= 10
	}
	w := b.World()
	old := original.New(w.Path("scratch.db"))
	defer old.Close()
	for n := range records {
		if n%1000 == 0 {
			old.Exec("INSERT INTO leases(agent_id) VALUES(?)", fmt.Sprint("run-", n/1000))
		}
		old.Record("decision", fmt.Sprintf(`{"agent_id":"run-%d","code":"ok","outcome":"allow","tool":"tool-%d"}`, n/1000, n%7))
	}
	b.Must(old.Save(w.Path("old.db")))
	took, peak := watchMemory(b, w.Command("import", "old.db"))
	b.Report(Row{Measure: fmt.Sprintf("import of %d records", records), Unit: Seconds, Figure: took.Seconds(),
		Peer: "verify", PeerFigure: b.Time(w.Command("verify")).Seconds()})
	b.Report(Row{Measure: "… its peak RSS", Unit: Bytes, Figure: peak})
}
