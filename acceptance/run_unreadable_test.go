package acceptance_test

import "testing"

func TestOneUnreadableRowStopsNoOperator(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		doc  string
		stop []string
	}{
		"unknown key, halt":       {`json_set(doc, '$.from_the_future', 1)`, []string{"halt"}},
		"unknown key, kill --all": {`json_set(doc, '$.from_the_future', 1)`, []string{"kill", "--all"}},
		"garbled, halt":           {`'{"'`, []string{"halt"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			damaged, sound := r.startTree("", napper), r.startTree("--agent sound", napper)
			if _, err := r.openStore().Exec(`UPDATE runs SET doc=` + c.doc + ` WHERE id='job'`); err != nil {
				t.Fatal(err)
			}
			r.OK("ps").StdoutHas("sound", "unreadable").StderrHas("job")
			r.Run("doctor").Exits(1).StdoutHas("job")
			r.OK(c.stop...).StderrHas("job", "read")
			damaged.gone("after the stop")
			sound.gone("after the stop")
			if c.stop[0] == "halt" {
				r.Run("run", "--", "true").Exits(exitRefused).StderrHas("deadbolt:halted")
			}
		})
	}
}
