package registry

import (
	"crypto/rand"
	"os"
	"testing"
)

func TestOnlyASocketWithNoSupervisorAndNoEntryIsStray(t *testing.T) {
	for name, c := range map[string]struct{ live, entered bool }{
		"stray": {}, "withdrawing": {live: true}, "lost": {entered: true},
	} {
		t.Run(name, func(t *testing.T) {
			e := Entry{Store: rand.Text(), Supervisor: process(t, c.live)}
			t.Cleanup(e.Remove)
			_, err := Path()
			must(t, err)
			if c.entered {
				must(t, e.Save())
			}
			must(t, os.WriteFile(e.ControlSocket(), nil, 0o600))

			RemoveStraySockets()
			if _, err := os.Lstat(e.ControlSocket()); (err != nil) != (name == "stray") {
				t.Errorf("the socket: %v", err)
			}
		})
	}
}
