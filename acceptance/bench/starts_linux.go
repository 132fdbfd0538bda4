package main

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func init() {
	register("starts", func(b *B) {
		b.Part(benchStarts)
		b.Part(benchColdBuild)
	})
}

var underRule = []string{"run", "--deny", "git push"}

// benchStarts has the shell time its own loop, which leaves out the run's launch.
func benchStarts(b *B) {
	w := b.World(harness.Unprivileged)
	loop := []string{"/bin/sh", "-c", `a=$(date +%s%N); i=0; while [ $i -lt 1000 ]; do /bin/true; i=$((i+1)); done
		echo $(($(date +%s%N)-a))`}
	timed := func(cmd *exec.Cmd) time.Duration {
		output, err := cmd.Output()
		b.Must(err)
		took, err := strconv.ParseInt(strings.TrimSpace(string(output)), 10, 64)
		b.Must(err)
		return time.Duration(took)
	}
	compare := func(measure string, target Target, args ...string) {
		b.Compare(Row{Measure: "1,000 starts of /bin/true " + measure, Peer: "bare", Target: target}, 10,
			func() time.Duration { return timed(w.Command(slices.Concat(args, []string{"--"}, loop)...)) },
			func() time.Duration { return timed(w.Program(loop[0], loop[1:]...)) })
	}
	compare("under a rule", AtMostTimes(1.1), underRule...)
	compare("under a rule, recorded", Target{}, append(slices.Clip(underRule), "--record")...)
	compare("under a rule of a nested run alone", Target{}, slices.Concat([]string{"run", "--", w.Bin}, underRule)...)
}

func benchColdBuild(b *B) {
	w := b.World()
	goCommand, err := exec.LookPath("go")
	b.Must(err)
	builds := 0
	build := func(before ...string) time.Duration {
		builds++
		w.Setenv("GOCACHE", w.Mkdir("cache"+strconv.Itoa(builds)))
		command := append(before, goCommand, "build", "fmt")
		return b.Time(w.Program(command[0], command[1:]...))
	}
	b.Compare(Row{Measure: "cold go build of fmt under a rule, with the launch", Peer: "bare", Target: AtMostTimes(1.03)}, 3,
		func() time.Duration { return build(slices.Concat([]string{w.Bin}, underRule, []string{"--"})...) },
		func() time.Duration { return build() })
}
