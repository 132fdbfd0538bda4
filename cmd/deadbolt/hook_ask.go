package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook/install"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
)

const (
	askTimeout = 2 * time.Minute // npx may have to download the agent first
	askLinger  = 2 * time.Second // for the agent to exit once its input has ended
)

// asker returns an [install.Launch] Ask for the job. The agent is started as a
// short run of its own, so it has the job's user and is contained, halted and
// recorded like any other.
func asker(ctx context.Context, job *supervisor.Config) func([]string, string, func(io.Reader) error) error {
	return func(command []string, input string, read func(io.Reader) error) error {
		var ours, theirs [3]*os.File
		closeAll := func(files *[3]*os.File) {
			for _, file := range files {
				file.Close()
			}
		}
		defer closeAll(&ours)
		defer closeAll(&theirs)
		for i := range ours {
			var err error
			if ours[i], theirs[i], err = os.Pipe(); err != nil {
				return &install.StartError{Err: err}
			}
		}
		ours[0], theirs[0] = theirs[0], ours[0]

		deadline := time.Now().Add(askTimeout)
		run, err := supervisor.Start(ctx, supervisor.Config{
			Name: "hook-check", Command: command, Deadline: deadline,
			Dir: job.Dir, Env: job.Env, ClearEnv: job.ClearEnv, SetEnv: job.SetEnv, User: job.User,
			Store: job.Store, Labels: job.Labels, Containment: job.Containment,
			Stdin: theirs[0], Stdout: theirs[1], Stderr: theirs[2],
		})
		if err != nil {
			return &install.StartError{Err: err}
		}
		closeAll(&theirs)
		complaint := make(chan []byte, 1)
		go func() { complaint <- lastWords(ours[2]) }()

		_ = ours[1].SetReadDeadline(deadline) // pipes have deadlines
		_, _ = ours[0].WriteString(input)     // if it has gone, read says so
		readErr := read(ours[1])
		ours[0].Close()
		defer time.AfterFunc(askLinger, func() { run.Stop(supervisor.Killed) }).Stop()
		report, err := run.Wait()
		if err != nil {
			return &install.StartError{Err: err}
		}
		if readErr == nil {
			return nil
		}
		if report.Reason != supervisor.Completed && report.Reason != supervisor.Killed {
			readErr = fmt.Errorf("%w (%s)", readErr, report.Reason)
		}
		_ = ours[2].SetReadDeadline(time.Now().Add(askLinger))
		if words := <-complaint; len(words) > 0 {
			return fmt.Errorf("%w, saying %q", readErr, words)
		}
		return readErr
	}
}

// lastWords reads r to its end, and returns the last few lines' worth.
func lastWords(r io.Reader) (words []byte) {
	const most = 300
	for chunk := make([]byte, 4096); ; {
		n, err := r.Read(chunk)
		words = append(words, chunk[:n]...)
		words = words[max(0, len(words)-most):]
		if err != nil {
			return bytes.TrimSpace(words)
		}
	}
}
