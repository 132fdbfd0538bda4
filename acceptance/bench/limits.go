package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// The suite starts this program again as a runaway, with growVariable set.
const growVariable = "BENCH_GROW"

func init() {
	register("limits", benchLimits)
	if os.Getenv(growVariable) != "" {
		os.Exit(grow())
	}
}

// benchLimits measures how far a tree that grows at full speed gets past its limit. Each
// runaway prints a dot for every step, and stops by itself well before it could harm the machine.
func benchLimits(b *B) {
	w := b.World(harness.Bare)
	self, err := os.Executable()
	b.Must(err)
	overshoot := func(measure string, limit int, scale float64, unit Unit, args ...string) {
		var worst int
		for range map[bool]int{true: 2, false: 20}[b.Quick] {
			steps := strings.Count(w.Run(append([]string{"run"}, args...)...).Exits(137).Stdout, ".")
			worst = max(worst, steps-limit)
		}
		b.Report(Row{Measure: measure, Figure: float64(worst) * scale, Unit: unit})
	}
	overshoot("worst overshoot of --max-memory 256M, one thread touching pages", 256, 1<<20, Bytes,
		"--max-memory", "256M", "--env", growVariable+"=1", "--", self)
	const forker = `n=0; while [ $((n += 1)) -le 1500 ]; do sleep 20 & printf .; done; wait`
	overshoot("worst overshoot of --max-processes 100, one shell forking", 99, 1, Count, "--max-processes", "100", "--", "sh", "-c", forker)
}

func grow() int {
	for range 1536 {
		memory, err := syscall.Mmap(-1, 0, 1<<20, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
		if err != nil {
			return 1
		}
		for i := 0; i < len(memory); i += 4096 {
			memory[i] = 1
		}
		fmt.Print(".")
	}
	time.Sleep(20 * time.Second)
	return 0
}
