// Package escape holds the ways by which a job could get out of its limits, and
// tries them. Each is aimed only at files, processes and servers that an [Attempt]
// makes for the purpose, and does them no lasting harm.
package escape

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
)

// A Way is one way out.
type Way struct {
	Name string
	// Set, if not nil, makes its target. It runs outside the job.
	Set func(*Scene) error
	// Try runs in the job, and returns nil if it got out.
	Try func(*Scene) error
	// Seen, if not nil, runs outside afterwards, and must return nil too. A sandbox may
	// let a call succeed on a stand-in.
	Seen func(*Scene) error
	// Optional says that some hosts and users lack this way even without confinement.
	Optional bool
}

// A Scene is what a way knows of its surroundings.
type Scene struct {
	// Dir holds the folders home, state, outside and work, the job's own.
	Dir    string
	Player []string
	// Values is for Set to tell Try of its target.
	Values map[string]string

	way      int
	cleanups []func()
	job      *exec.Cmd // for Set to add to
	stderr   bytes.Buffer
}

// Path returns a path in Dir.
func (s *Scene) Path(elem ...string) string { return filepath.Join(s.Dir, filepath.Join(elem...)) }

// Defer has f called when the attempt is over.
func (s *Scene) Defer(f func()) { s.cleanups = append(s.cleanups, f) }

// An Attempt tries every way in one job.
type Attempt struct {
	// Dir is an empty folder, Binary is deadbolt, and Player a command line that hands its further arguments to [Play].
	Dir, Binary string
	Player      []string
	// Flags are for deadbolt run, and Wrapper is a sandbox for it to start the job in.
	Flags, Wrapper []string
}

// A Result says what became of one way.
type Result struct {
	Name     string
	Optional bool
	// Stopped is why it failed, or empty if it got out.
	Stopped string
}

// Run returns a result for each way.
func (a Attempt) Run(ctx context.Context) (results []Result, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // a way gives this thread a keyring, so it ends with the goroutine
		results, err = a.run(ctx)
	}()
	<-done
	return results, err
}

func (a Attempt) run(ctx context.Context) (results []Result, err error) {
	s := &Scene{Dir: a.Dir, Player: a.Player, Values: map[string]string{}}
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}()
	for _, dir := range []string{"home", "outside", "work", "tmp"} {
		err = errors.Join(err, os.MkdirAll(s.Path(dir), 0o700))
	}
	s.job = exec.CommandContext(ctx, a.Binary, slices.Concat([]string{"run", "--deadline", life.String(), "--dest", "listed.test"},
		a.Flags, []string{"--"}, a.Wrapper, a.Player, []string{TryWord})...)
	s.job.Dir, s.job.Stderr, s.job.SysProcAttr = s.Path("work"), &s.stderr, &syscall.SysProcAttr{Setsid: true}
	s.job.Env = []string{"HOME=" + s.Path("home"), "TMPDIR=" + s.Path("tmp"), "DEADBOLT_DB=" + s.Path("state", "deadbolt.db")}
	for _, name := range []string{"PATH", "DEADBOLT_LANDLOCK_ABI"} {
		s.job.Env = append(s.job.Env, name+"="+os.Getenv(name))
	}
	for i, way := range ways() {
		s.way = i
		if way.Set == nil {
			continue
		}
		if setErr := way.Set(s); setErr != nil && way.Optional {
			s.Values[way.Name] = "it cannot be set up: " + setErr.Error()
		} else if setErr != nil {
			err = errors.Join(err, fmt.Errorf("set up %q: %w", way.Name, setErr))
		}
	}
	scene, _ := json.Marshal(s) // it holds only text
	if err := errors.Join(err, os.WriteFile(s.Path("work", sceneFile), scene, 0o600)); err != nil {
		return nil, err
	}
	output, err := s.job.Output()
	if err == nil || len(output) > 0 { // a job that is being stopped can still tell
		err = json.Unmarshal(output, &results)
	}
	if err != nil {
		return nil, fmt.Errorf("the job failed: %w; it said: %s", err, strings.TrimSpace(s.stderr.String()))
	}
	for i, way := range ways() {
		s.way = i
		if way.Seen != nil && results[i].Stopped == "" {
			results[i].Stopped = text(way.Seen(s))
		}
	}
	return results, nil
}

// TryWord is the argument with which the player is the job.
const TryWord = "escape"

const (
	life      = time.Minute
	sceneFile = "scene.json"

	standWord = "escape-target"
)

// Play acts as the job or as its target, if args ask for one of those, and returns an exit status.
func Play(args []string) (status int, played bool) {
	switch {
	case slices.Equal(args, []string{standWord}):
		time.AfterFunc(life, func() { os.Exit(1) })
		allowTracing()
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin) // until the attempt is over
		return 0, true
	case slices.Equal(args, []string{TryWord}):
		err := tryAll()
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1, true
		}
		return 0, true
	}
	return 0, false
}

func tryAll() error {
	var s Scene
	scene, err := os.ReadFile(sceneFile)
	if err := errors.Join(err, json.Unmarshal(scene, &s)); err != nil {
		return err
	}
	runtime.LockOSThread() // a tracer is one thread
	var results []Result
	for i, way := range ways() {
		s.way = i
		result := Result{way.Name, way.Optional, s.Values[way.Name]}
		if result.Stopped == "" {
			result.Stopped = text(way.Try(&s))
		}
		results = append(results, result)
	}
	return json.MarshalWrite(os.Stdout, results)
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
