package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func init() { register("clients", benchClients) }

// benchClients times the Python and Node clients from inside their own
// processes. PYTHON chooses the interpreter.
func benchClients(b *B) {
	python := cmp.Or(os.Getenv("PYTHON"), "python3")
	for _, language := range []struct{ name, program, timer, bare string }{
		{"Python", python, "timer.py", "http.client"},
		{"Node", "node", "timer.js", "http.request"},
	} {
		for _, transport := range []string{"Unix socket", "TCP"} {
			b.Part(func(b *B) {
				w := clientBenchWorld(b, language.program)
				serveForClients(b, w, transport)
				trial := startClientTimer(b, w, language.program, language.timer)
				b.Compare(Row{
					Measure: fmt.Sprintf("%s dispatch, %s", language.name, transport),
					Peer:    language.bare + ", kept alive", Target: AtMostTimes(1.3),
				}, 3000, trial("dispatch"), trial("bare"))
				if transport == "TCP" {
					return
				}
				// An action that is denied needs no approval, and does all the client's work.
				for _, size := range []string{"small", "large"} {
					b.Compare(Row{Measure: fmt.Sprintf("%s exact action, %s", language.name, size), Peer: language.bare + " and JSON"},
						500, trial("action "+size), trial("bare-action "+size))
				}
				if language.name == "Python" {
					b.Compare(Row{Measure: "Python run_owned of true", Peer: "subprocess.run"}, 100, trial("owned"), trial("subprocess"))
				}
			})
		}
	}
	b.Part(func(b *B) {
		w := clientBenchWorld(b, python)
		w.Setenv("PYTHONPYCACHEPREFIX", w.Mkdir("bytecode"))
		run := func(program string) string {
			return strings.TrimSpace(w.Launch(w.Program(python, "-c", program)).Wait().Exits(0).Stdout)
		}
		importing := func(modules string) Trial {
			return func() time.Duration {
				return clientNanoseconds(b,
					run("import time; t = time.perf_counter_ns(); import "+modules+"; print(time.perf_counter_ns() - t)"))
			}
		}
		const needed = "__future__, atexit, collections, contextvars, http.client, json, math, os, socket, time"
		b.Compare(Row{Measure: "import deadbolt_client", Peer: "the standard modules it needs", Target: AtMostTimes(1.2)},
			100, importing("deadbolt_client"), importing(needed))
	})
	b.Notef("A small action holds 3 values and a large one 4,000.")
}

func clientBenchWorld(b *B, program string) *harness.World {
	if _, err := exec.LookPath(program); err != nil {
		b.Skipf("%v", err)
	}
	w := b.World()
	w.Setenv("PYTHONPATH", harness.Source(b, "sidecar/python"))
	w.Setenv("NODE_PATH", harness.Source(b, "sidecar/node"))
	w.Unsetenv("PYTHONDONTWRITEBYTECODE")
	return w
}

func serveForClients(b *B, w *harness.World, transport string) {
	network, address := "unix", w.Path("sock")
	if transport == "TCP" {
		probe, err := net.Listen("tcp", "127.0.0.1:0")
		b.Must(err)
		network, address = "tcp", probe.Addr().String()
		probe.Close()
	}
	w.Setenv("DEADBOLT_SOCK", address)
	w.Setenv("DEADBOLT_TOKEN", "operator-secret")
	w.OK("ensure", "--lease-ttl-secs=7200", "--agent", "worker")
	w.Start("serve", "--bind", address).Listening(network, address)
}

// startClientTimer starts a program that times the trial named on each line of its input.
func startClientTimer(b *B, w *harness.World, program, timer string) func(name string) Trial {
	cmd := w.Program(program, harness.Source(b, "acceptance/testdata/clients", timer))
	names, err := cmd.StdinPipe()
	b.Must(err)
	times, err := cmd.StdoutPipe()
	b.Must(err)
	process, lines := w.Launch(cmd), bufio.NewScanner(times)
	return func(name string) Trial {
		return func() time.Duration {
			if _, err := io.WriteString(names, name+"\n"); err != nil || !lines.Scan() {
				b.Fatalf("%s: %s", name, process.Stderr())
			}
			return clientNanoseconds(b, lines.Text())
		}
	}
}

func clientNanoseconds(b *B, text string) time.Duration {
	n, err := strconv.ParseInt(text, 10, 64)
	b.Must(err)
	return time.Duration(n)
}
