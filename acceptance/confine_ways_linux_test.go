package acceptance_test

import (
	"strconv"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/escape"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// attempter makes the attempt that its argument describes, as the world's user, and prints the results.
var attempter = harness.NewRole("attempter", escape.Attempter)

func tryWaysOut(w *harness.World, attempt escape.Attempt) (results []escape.Result) {
	attempt.Binary, attempt.Player = w.Bin, w.Play(trickster)
	described, _ := json.Marshal(attempt)
	argv := w.Play(attempter, string(described))
	w.Launch(w.Program(argv[0], argv[1:]...)).Wait().Exits(0).JSON(&results)
	return results
}

// needConfinement skips a test on a kernel that cannot confine, and returns its Landlock ABI.
func needConfinement(t *testing.T) int {
	abi, err := confine.Available()
	if err != nil {
		t.Skip(err)
	}
	return abi
}

func TestEveryWayOutIsOpenUntilConfined(t *testing.T) {
	t.Parallel()
	abi := needConfinement(t)
	for user, option := range map[string]harness.Option{"root": harness.Root, "user": harness.Unprivileged} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			options := []harness.Option{option}
			if cgroup, err := harness.NewCgroup(); err == nil && cgroup.Remove() == nil {
				options = append(options, harness.Delegated)
			}
			w, open := harness.New(t, options...), 0
			for _, r := range tryWaysOut(w, escape.Attempt{Dir: w.Path("free")}) {
				switch {
				case r.Stopped == "":
					open++
				case r.Optional:
					t.Logf("even a free job cannot %s: %s", r.Name, r.Stopped)
				default:
					t.Errorf("even a free job cannot %s: %s", r.Name, r.Stopped)
				}
			}
			if open < 30 {
				t.Errorf("only %d ways are open to a free job", open)
			}
			for i, abi := range []int{6, abi} {
				w.Setenv("DEADBOLT_LANDLOCK_ABI", strconv.Itoa(abi))
				for _, r := range tryWaysOut(w, escape.Attempt{Dir: w.Path("confined", strconv.Itoa(i)), Flags: []string{"--confine"}}) {
					if r.Stopped == "" {
						t.Errorf("at ABI %d a confined job could %s", abi, r.Name)
					}
				}
			}
		})
	}
}
