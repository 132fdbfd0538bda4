package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

func init() { register("commands", benchCommands) }

// Each line is timed as a whole, and leaves the store fit to be timed again. NEW
// is an unused id, and SOON an hour from now.
var (
	// steadyCommands concern one run, and should not notice the others.
	steadyCommands = []string{
		"run -- true", "ensure --agent NEW", "issue --agent NEW --hard-deadline-at SOON", "supervise --agent NEW",
		"register-child --parent job --agent NEW", "policy job --tools read,send", "approve job --tool send",
		"clip send job; resume job", "pause job; resume job", "explain job read", "status job", "ps", "pending",
		"credential issue job --id NEW --out NEW; credential revoke --id NEW", "events busy --last 20", "events --last 20",
		"logs job", "wait ended", "doctor",
	}
	// growingCommands read every run or record.
	growingCommands = []string{"status", "ps --all", "report --since 1d", "events", "incident busy"}
)

// benchCommands times the commands that no other suite does, on two sizes of store.
func benchCommands(b *B) {
	runs := 100_000
	if b.Quick {
		runs /= 10
	}
	b.Notef("The store has %d ended runs and %d records.", runs, 10*runs)
	large, small := newGateStore(b), newGateStore(b)
	for store, runs := range map[*gateStore]int{large: runs, small: runs / 10} {
		store.fill(runs)
		store.OK("run", "--agent", "ended", "--", "true")
		store.OK("run", "--detach", "--agent", "job", "--deadline", "20m", "--irreversible", "send", "--",
			"sh", "-c", "seq 10000; exec sleep 1200")
	}
	compare := func(rounds int, lines ...string) {
		for _, line := range lines {
			b.Compare(Row{Measure: line, Peer: "a tenth of the store"}, rounds, large.commandTrial(line), small.commandTrial(line))
		}
	}
	compare(40, steadyCommands...)
	compare(3, growingCommands...)
	compare(10, "halt; rearm")
	prune := "prune --before 1s"
	b.Report(Row{Measure: prune + " (once)", Unit: Seconds, Figure: large.commandTrial(prune)().Seconds(),
		Peer: "a tenth of the store", PeerFigure: small.commandTrial(prune)().Seconds()})
}

func (s *gateStore) commandTrial(line string) Trial {
	return func() (took time.Duration) {
		now := time.Now()
		words := strings.NewReplacer("NEW", fmt.Sprint("new-", now.UnixNano()), "SOON", strconv.FormatInt(now.Unix()+3600, 10))
		for command := range strings.SplitSeq(words.Replace(line), ";") {
			took += s.b.Time(s.Command(strings.Fields(command)...))
		}
		return took
	}
}
