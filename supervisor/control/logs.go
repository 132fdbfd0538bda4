package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/logfile"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// LogLimit is the most output that is kept of a detached run.
const LogLimit = logfile.SegmentSize * logfile.Segments

// LogOptions configures [Logs].
type LogOptions struct {
	// Follow goes on until the run has ended.
	Follow bool
	// Skipped, if set, is called where older output has been rotated away.
	Skipped func()
}

// Logs writes a detached run's output to w.
func Logs(ctx context.Context, gate *admission.Gate, id string, w io.Writer, o LogOptions) error {
	run, err := gate.Run(ctx, id)
	logs, folderErr := logfile.Folder(gate.Paths(), gate.Paths().Key())
	if err := cmp.Or(err, folderErr); err != nil {
		return err
	}
	if owner, _ := supervisorOf(run); owner.Elsewhere() {
		return notFound("run %s ran on host %s, and any log is there; run 'deadbolt logs' on that host", id, admission.Printable(run.Host))
	}
	reader := logfile.Reader{Dir: logfile.Dir(logs, id), Skipped: o.Skipped}
	defer reader.Close()
	if _, err := os.Stat(reader.Dir); errors.Is(err, fs.ErrNotExist) {
		return notFound("run %s has no log: only a run started with --detach does, until it is pruned", id)
	}
	if !o.Follow {
		return reader.CopyTo(w)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		_, err := Wait(ctx, gate, id)
		ended <- err
	}()
	for {
		if err := reader.CopyTo(w); err != nil {
			return err
		}
		select {
		case err := <-ended:
			return errors.Join(reader.CopyTo(w), err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func notFound(format string, args ...any) error {
	return protocol.GateError(admission.CodeNotFound, fmt.Sprintf(format, args...))
}

// PruneLogs removes the logs of the runs that ended before the given time.
func PruneLogs(ctx context.Context, gate *admission.Gate, before time.Time) error {
	logs, err := logfile.Folder(gate.Paths(), gate.Paths().Key())
	if err != nil {
		return err
	}
	folders, err := os.ReadDir(logs)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, folder := range folders {
		id := strings.ReplaceAll(strings.TrimSuffix(folder.Name(), filepath.Ext(folder.Name())), "%", "/")
		run, runErr := gate.Run(ctx, id)
		if runErr == nil && run.Outcome != nil && run.EndedAt.Before(before) {
			err = errors.Join(err, os.RemoveAll(logfile.Dir(logs, id)))
		}
	}
	return err
}
