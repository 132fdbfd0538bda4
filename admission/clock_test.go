package admission

import (
	"testing"
	"time"
)

// CRIU hides the time for which a process was away, by giving it new offsets.
func TestTheClockOfARestoredProcessCatchesUp(t *testing.T) {
	shown, where, looks := Instant{Wall: time.Unix(1e9, 0), Uptime: time.Hour, Awake: time.Hour}, origin{boot: "a"}, 0
	clock, err := clockOf(func() Instant { return shown }, func() (origin, error) { looks++; return where, nil })
	if err != nil {
		t.Fatal(err)
	}
	clock()
	shown.Wall, where.uptime, where.awake = shown.Wall.Add(time.Minute), -time.Minute, -time.Minute
	for range 3 {
		if at := clock(); at.Uptime != time.Hour+time.Minute || at.Awake != at.Uptime || looks != 2 {
			t.Fatalf("after %d looks at the offsets it read %+v", looks, at)
		}
	}
}
