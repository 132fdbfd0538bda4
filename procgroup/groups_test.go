package procgroup

import (
	"testing"
	"time"
)

func TestAGroupIsRememberedOnlyWhileItCanBeOurs(t *testing.T) {
	shell := Process{Identity: Identity{PID: 50, Start: 1}, Group: 7} // seen before it began its session
	orphan := Process{Identity: Identity{PID: 51, Start: 2}, Group: 50}
	stranger := Process{Identity: Identity{PID: 50, Start: 9}, Group: 50}
	colleague := Process{Identity: Identity{PID: 8, Start: 1}, Group: 7}
	for name, c := range map[string]struct {
		table []Process
		after time.Duration
		want  int
	}{
		"its leader has gone":        {[]Process{orphan, colleague}, time.Second, 1},
		"a stranger has its number":  {[]Process{orphan, stranger}, time.Second, 0},
		"nobody has looked for long": {[]Process{orphan}, time.Minute, 0},
	} {
		groups, began := ledGroups{}, time.Now()
		groups.note([]Process{shell}, began)
		if got := groups.members(tableOf(c.table), began.Add(c.after)); len(got) != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAGroupThatWasSeenEmptyIsForgotten(t *testing.T) {
	groups, now := ledGroups{}, time.Now()
	groups.note([]Process{{Identity: Identity{PID: 50}, Group: 50}}, now)
	for range looksMissed {
		groups.members(tableOf(nil), now)
	}
	if got := groups.members(tableOf([]Process{{Identity: Identity{PID: 51}, Group: 50}}), now); len(got) > 0 {
		t.Errorf("a stranger's daemon is taken for ours: %v", got)
	}
}

// On macOS a start time is that of the wall clock, which may have been set back.
func TestSerialsOutrankStartTimes(t *testing.T) {
	parent, child := Process{Identity: Identity{Start: 9}, serial: 1}, Process{Identity: Identity{Start: 5}, serial: 2}
	if !parent.precedes(child) || child.precedes(parent) {
		t.Error("the child is taken for the older")
	}
}
