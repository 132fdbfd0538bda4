package cleanup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// appends reports whether file is shared with other writers, as a log is.
func appends(file *os.File) bool {
	flags, _ := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0) // a bad file fails when it is written
	return flags&unix.O_APPEND != 0
}

// PathOfReport returns where a report file can be made again, by a path without links, or "".
func PathOfReport(file *os.File) string {
	path, err := filepath.Abs(file.Name())
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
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
	held, err := p.Report.Stat()
	present, _ := os.Lstat(p.ReportPath) // nothing is not the same file
	if err == nil && p.ReportPath != "" && !os.SameFile(held, present) {
		if p.Exec.User != nil { // who could have led the path anywhere
			return errors.New("its file was removed during the run")
		}
		return remake(p.ReportPath, line)
	}
	if !appends(p.Report) {
		_, _ = p.Report.Seek(0, io.SeekStart) // a pipe has no start
		_ = p.Report.Truncate(0)              // and no length
	}
	_, err = p.Report.Write(line)
	return err
}

// remake writes a new file at path. It follows no link, since by one a confined job
// could have us write where it cannot.
func remake(path string, content []byte) error {
	folder, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return err
	} else if folder != filepath.Dir(path) {
		return fmt.Errorf("its folder %s was replaced by a link during the run", filepath.Dir(path))
	}
	_ = os.Remove(path) // what stays there fails the next step
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
