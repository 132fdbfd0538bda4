package cleanup

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// appends reports whether file is shared with other writers, as a log is.
func appends(file *os.File) bool {
	flags, _ := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0) // a bad file fails when it is written
	return flags&unix.O_APPEND != 0
}

// PathOfReport returns where a report file can be made again, or "".
func PathOfReport(file *os.File) string {
	path, err := filepath.Abs(file.Name())
	if err != nil || appends(file) {
		return ""
	}
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	return path
}

// writeReport writes the report in place of whatever else is in its file.
func writeReport(p *protocol.Plan, report outcome.Report) error {
	if p.Report == nil {
		return nil
	}
	line := append(report.Encode(), '\n')
	// A job that cleans its folder removes the file that we hold.
	info, err := p.Report.Stat()
	if err == nil && p.ReportPath != "" && info.Sys().(*syscall.Stat_t).Nlink == 0 {
		if p.Exec.User != nil { // who could have led the path anywhere
			return errors.New("its file was removed during the run")
		}
		return os.WriteFile(p.ReportPath, line, 0o600)
	}
	if !appends(p.Report) {
		_, _ = p.Report.Seek(0, io.SeekStart) // a pipe has no start
		_ = p.Report.Truncate(0)              // and no length
	}
	_, err = p.Report.Write(line)
	return err
}
