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
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/logfile"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// Abandon ends a plan that started nothing, and returns the update that says so.
func Abandon(p *protocol.Plan, cause error) protocol.Update {
	report := p.NewReport()
	report.Proved = true
	protocol.Conclude(&report, protocol.LaunchFailed(cause))
	Tidy(p, &report)
	return protocol.Update{Refused: protocol.ToWire(cause)}
}

// AfterStop does what is left once the tree is gone and that is recorded.
// The end of ctx cuts OnStop short.
func AfterStop(ctx context.Context, p *protocol.Plan, report *outcome.Report, rec *recorder.Recorder) {
	if p.OnStop != "" && !report.StartedAt.IsZero() {
		result := &outcome.OnStop{OK: true}
		if err := runOnStop(ctx, p, *report); err != nil {
			result = &outcome.OnStop{Error: err.Error()}
		}
		report.OnStop = result
		rec.Record(report)
	}
	Tidy(p, report)
}

func runOnStop(ctx context.Context, p *protocol.Plan, report outcome.Report) error {
	file, err := ScratchFile(append(report.Encode(), '\n'))
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	output := p.Stderr
	if p.Detach {
		// With no log to be had, cleaning up still matters more.
		log, err := logfile.Open(p.LogDir)
		if err == nil {
			defer log.Close()
			output = log.Input
		}
	}
	cmd := p.OperatorCommand(p.OnStop, file, output,
		"DEADBOLT_REPORT="+file.Name(), "DEADBOLT_REASON="+string(report.Reason), "DEADBOLT_EXIT_CODE="+strconv.Itoa(report.ExitCode))
	return RunToEnd(ctx, procgroup.Start, cmd, p.OnStopTimeout)
}

// Tidy removes the run's temporary files, and writes the report file.
func Tidy(p *protocol.Plan, report *outcome.Report) {
	protocol.AddError(report, "the job's temporary folder is left", removeTemp(p))
	protocol.AddError(report, "the report is not written", writeReport(p, *report))
}

// ScratchFile returns a private file that holds content, ready to be read.
func ScratchFile(content []byte) (*os.File, error) {
	folder, err := registry.Path()
	if confine.Inside() {
		folder = os.TempDir()
	} else if err != nil {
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

type starter = func(procgroup.Command) (*procgroup.Tree, error)

// RunToEnd runs cmd as a tree of its own, and leaves nothing of it. It returns
// nil if cmd exited 0 within the limit.
func RunToEnd(ctx context.Context, start starter, cmd procgroup.Command, limit time.Duration) error {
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
	status := tree.Stop(ctx, 0).Leader
	switch {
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
