package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	_ "modernc.org/sqlite"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func benchGateEmbedded(b *B) {
	store := newGateStore(b)
	free := store.worker("worker")
	paid := free
	paid.Cost = admission.Dollar / 100

	calls := inBlocks(b, 20, 500, store.admits(free), sqliteCommit(b, store.Path("plain.db"), "NORMAL"))
	reportCalls(b, "admission, embedded", "a one-row SQLite commit", calls, 50, Target{})
	calls = inBlocks(b, 10, 50, store.admits(paid), sqliteCommit(b, store.Path("synced.db"), "FULL"))
	reportCalls(b, "admission with a cost, embedded", "a synced one-row SQLite commit", calls, 50, Target{})
}

// sqliteCommit is the least that a gate which commits its evidence could do.
func sqliteCommit(b *B, path, synchronous string) func() {
	db, err := sql.Open("sqlite", path+"?_pragma=journal_mode(WAL)&_pragma=fullfsync(1)&_pragma=synchronous("+synchronous+")")
	b.Must(err)
	b.Cleanup(func() { db.Close() })
	_, err = db.Exec("CREATE TABLE log (line TEXT)")
	b.Must(err)
	insert, err := db.Prepare("INSERT INTO log VALUES (?)")
	b.Must(err)
	return func() {
		_, err := insert.Exec(gateCall)
		b.Must(err)
	}
}

func benchGateTrees(b *B) {
	const children = 10_000
	store := newGateStore(b)
	adopt := func(parent, child string) string {
		_, err := store.gate.RegisterChild(context.Background(), parent, child, "")
		b.Must(err)
		return child
	}
	family := func(id string) gateWorker {
		call := store.worker(id)
		inParallel(64, children, func(_, i int) { adopt(id, fmt.Sprint(id, "/", i)) })
		return call
	}
	lone, deep, wide := store.worker("lone"), store.worker("deep"), family("wide")
	for depth := range admission.MaxDepth {
		deep = store.limit(adopt(deep.Run, fmt.Sprint("deep/", depth)))
	}

	server := store.serve(store.Path("gate.sock"))
	calls := inBlocks(b, 10, 300, server.asking(deep).keptCall(), server.asking(lone).keptCall(), server.asking(wide).keptCall())
	reportCalls(b, "admission, Unix socket, a run 64 deep", "a lone run", calls, 50, Target{})
	reportCalls(b, "admission, Unix socket, a parent of 10,000", "a lone run", []Samples{calls[2], calls[1]}, 50, Target{})

	families := 0
	b.Compare(Row{Measure: "kill, a parent of 10,000", Peer: "a lone run"}, 3, func() time.Duration {
		families++
		return b.Time(store.Command("kill", "--agent", family(fmt.Sprint("wide-", families)).Run))
	}, store.killTrial())
}

// killTrial times 'deadbolt kill' of a fresh run, from start to exit.
func (s *gateStore) killTrial() Trial {
	return func() time.Duration {
		id := fmt.Sprint("victim-", time.Now().UnixNano())
		_, err := s.gate.Issue(context.Background(), id, admission.Lease{})
		s.b.Must(err)
		return s.b.Time(s.Command("kill", "--agent", id))
	}
}
