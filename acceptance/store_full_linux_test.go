package acceptance_test

import (
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// onSmallDisk runs a script with the store on a disk of its own. In it, fill
// takes all the room that is left.
func onSmallDisk(t *testing.T, script string) harness.Result {
	t.Parallel()
	r := rig{World: harness.New(t, harness.Root), t: t}
	return r.inNamespace(0, "tmpfs", r.Mkdir("state"), "size=2m,mode=700", `
		fill() { head -c 3000000 /dev/zero >>state/filler 2>/dev/null || true; }
		free() { stat -f -c %a state; }
		set -e
		`+script).Wait().Exits(0)
}

func TestPruneFreesAFullDisk(t *testing.T) {
	for name, prepare := range map[string]string{
		"a short history": `deadbolt run -- deadbolt admit x; fill`,
		// The last process to close a long log removes it, and its index.
		"a long history": `deadbolt run -- sh -c 'for i in $(seq 80); do deadbolt admit x; done'; fill`,
		"filled by calls": `deadbolt run -- true; fill; truncate -s -300K state/filler
			deadbolt run -- sh -c 'for i in $(seq 2000); do deadbolt admit x || break; done'; fill`,
	} {
		t.Run(name, func(t *testing.T) {
			onSmallDisk(t, prepare+`
				echo "before: $(free)"
				deadbolt prune --before 0s
				[ $(free) -gt 0 ]
				deadbolt verify
				deadbolt events | grep -c decision || true`).StdoutHas("before: 0\n", "\n0\n")
		})
	}
}

func TestStopsAreRecordedOnAFullDisk(t *testing.T) {
	onSmallDisk(t, `
		for id in a b; do deadbolt run --agent $id -- sh -c ": >began-$id; sleep 60" & done
		deadbolt run -- sh -c ': >began-c; `+awaitFile("ask")+`; deadbolt admit x; echo "admit: $?"; : >asked; sleep 60' &
		for id in a b c; do `+awaitFile("began-$id")+`; done
		fill
		: >ask; `+awaitFile("asked")+`
		deadbolt kill a
		deadbolt halt
		wait
		echo "lost: $(deadbolt ps --all | grep -c lost)"
		deadbolt run -- true 2>&1 || true
		rm state/filler
		deadbolt rearm
		deadbolt run -- deadbolt admit x
		deadbolt verify`).StdoutHas("admit: 1\n", "lost: 0\n", "halted since")
}
