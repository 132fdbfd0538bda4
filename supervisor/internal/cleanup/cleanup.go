// Package cleanup runs a run's clean-up commands and writes its report file.
package cleanup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/logfile"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

const finallyTimeout = 10 * time.Second

// Abandon ends a plan that started nothing.
func Abandon(p *protocol.Plan, cause error) {
	report := p.NewReport()
	report.Proved = true
	protocol.Conclude(&report, protocol.LaunchFailed(cause))
	p.Finally = nil
	Tidy(p, &report)
}

// AfterStop does what is left once the tree is gone and that is recorded.
func AfterStop(p *protocol.Plan, report *outcome.Report, rec *recorder.Recorder) {
	if p.OnStop != "" && !report.StartedAt.IsZero() {
		result := &outcome.OnStop{OK: true}
		if err := runOnStop(p, *report); err != nil {
			result = &outcome.OnStop{Error: err.Error()}
		}
		report.OnStop = result
		rec.Record(report)
	}
	Tidy(p, report)
}

func runOnStop(p *protocol.Plan, report outcome.Report) error {
	file, err := ScratchFile(append(report.Encode(), '\n'))
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	output := p.Stderr
	if p.Detach {
		// With no log to be had, cleaning up still matters more.
		if log, err := logfile.Open(p.LogDir); err == nil {
			defer log.Close()
			output = log.Input
		}
	}
	cmd := OperatorCommand(p, p.OnStop, file, output)
	cmd.Env = protocol.SetEnv(cmd.Env, "DEADBOLT_REPORT="+file.Name(), "DEADBOLT_REASON="+string(report.Reason),
		"DEADBOLT_EXIT_CODE="+strconv.Itoa(report.ExitCode))
	return RunAside(context.Background(), procgroup.Start, cmd, p.OnStopTimeout)
}

// Tidy removes the run's temporary files, and writes the report file.
func Tidy(p *protocol.Plan, report *outcome.Report) {
	var err error
	if len(p.Finally) > 0 {
		cmd := procgroup.Command{Args: p.Finally, Env: p.Exec.Env, User: p.Exec.User, Stderr: p.Stderr, Containment: p.Exec.Containment}
		err = RunAside(context.Background(), procgroup.Start, cmd, finallyTimeout)
	}
	if err == nil {
		for _, path := range p.Scratch {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	protocol.AddError(report, fmt.Sprintf("temporary files are left in %q", p.Scratch), err)
	protocol.AddError(report, "the report is not written", writeReport(p, *report))
}

// OperatorCommand returns a shell command that acts for the operator, not for
// the run: it has this process's user, folder and environment.
func OperatorCommand(p *protocol.Plan, script string, input, output *os.File) procgroup.Command {
	return procgroup.Command{
		Args: []string{"/bin/sh", "-c", script}, Env: protocol.SetEnv(p.OperatorEnv, "DEADBOLT_AGENT="+p.ID),
		Stdin: input, Stdout: output, Stderr: output, Containment: p.Exec.Containment,
	}
}

// ScratchFile returns a private file that holds content, ready to be read.
func ScratchFile(content []byte) (*os.File, error) {
	folder, err := registry.Path()
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(folder, "*.json")
	if err != nil {
		return nil, err
	}
	if _, err := file.WriteAt(content, 0); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	return file, nil
}

// RunAside runs cmd as a tree of its own, and leaves nothing of it. It returns
// nil if cmd exited 0 within the limit.
func RunAside(ctx context.Context, start func(procgroup.Command) (*procgroup.Tree, error), cmd procgroup.Command, limit time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("timed out after %v", limit))
	defer cancel()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	tree, err := start(cmd)
	if err != nil {
		return err
	}
	select {
	case <-tree.Exited():
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	switch status := tree.Stop(ctx, 0).Leader; {
	case err != nil:
		return err
	case status == nil:
		return errors.New("its keeper was lost")
	case status.Signaled():
		return fmt.Errorf("signal: %v", status.Signal())
	case status.ExitStatus() != 0:
		return fmt.Errorf("exit status %d", status.ExitStatus())
	}
	return nil
}
