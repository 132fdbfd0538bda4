package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// Where a figure is a small time, other people's tools measure it. Our own client
// and our way of starting a program would add the same to both sides, and flatter the ratio.

// hyperfine returns a trial that gives the median of 50 runs of a command.
func hyperfine(b *B, w *harness.World, command string) Trial {
	return func() time.Duration {
		w.Launch(w.Program("hyperfine", "-N", "--warmup", "5", "--runs", "50", "--export-json", "times.json", command)).Wait().Exits(0)
		var times struct {
			Results []struct {
				Median float64 `json:"median"`
			} `json:"results"`
		}
		b.Must(json.Unmarshal([]byte(w.Read("times.json")), &times))
		return time.Duration(times.Results[0].Median * float64(time.Second))
	}
}

// wrk returns a trial that gives the median time of a second's calls over one connection.
func (e endpoint) wrk(w *harness.World) Trial {
	script := w.Write(e.address+".lua", fmt.Sprintf(`function request() return %q end
		function response(status, headers, body) assert(body:find(%q, 1, true)) end
		function done(summary, latency) print("median " .. latency:percentile(50) .. " of " .. summary.requests) end`, e.request, e.want))
	return func() time.Duration {
		r := w.Launch(w.Program("wrk", "-t1", "-c1", "-d1s", "-s", script, "http://"+e.address)).Wait().Exits(0)
		_, figures, _ := strings.Cut(r.Stdout, "median ")
		median, calls, _ := strings.Cut(strings.TrimSpace(figures), " of ")
		microseconds, err := strconv.Atoi(median)
		e.b.Must(err)
		answered, err := strconv.Atoi(calls)
		e.b.Must(err)
		e.answered.Add(int64(answered))
		return time.Duration(microseconds) * time.Microsecond
	}
}
