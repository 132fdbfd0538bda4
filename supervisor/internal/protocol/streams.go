package protocol

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
)

// Files returns what the next process down the chain must be given.
func (p *Plan) Files() launch.Files {
	files := launch.Files{0: p.Stdin, 1: p.Stdout, 2: p.Stderr}
	if p.Report != nil {
		files[p.ReportFD] = p.Report
	}
	if p.Meter != nil && p.Meter.Listener != nil {
		files[p.Meter.ListenerFD] = p.Meter.Listener
	}
	return files
}

// ReceivePlan reads a helper's first order and takes up the files that came
// with it. It returns nil if the parent has died.
func ReceivePlan(parent *launch.Link) *Plan {
	var first Order
	if parent.Receive(&first) != nil || first.Plan == nil {
		return nil
	}
	p := first.Plan
	HideSecrets(p.Store)
	p.Stdin, p.Stdout, p.Stderr = os.Stdin, os.Stdout, os.Stderr
	p.Exec.Env = append([]string{}, p.Exec.Env...) // empty, even if it arrived as nil
	if p.ReportFD != 0 {
		syscall.CloseOnExec(p.ReportFD)
		p.Report = os.NewFile(uintptr(p.ReportFD), "report")
	}
	if p.Meter != nil && p.Meter.ListenerFD != 0 {
		syscall.CloseOnExec(p.Meter.ListenerFD)
		p.Meter.Listener = os.NewFile(uintptr(p.Meter.ListenerFD), "meter")
	}
	return p
}

// ReleaseStreams lets go of what a helper holds only to pass on, so that a pipe
// ends when the command closes it.
func (p *Plan) ReleaseStreams() {
	streams := []int{0, 1}
	if p.CutInput {
		streams = []int{1}
	}
	_ = launch.Release(streams...) // at worst a pipe stays open until the run ends
}

// DiscardInput carries out CutInput. The reads are large, so that the command
// never sees parts of two lines.
func (p *Plan) DiscardInput() {
	if !p.CutInput || p.Stdin == nil {
		return
	}
	input := int(p.Stdin.Fd())
	if unix.Shutdown(input, unix.SHUT_RD) != nil {
		return // a read could block
	}
	buffer := make([]byte, 1<<20)
	for n := 1; n > 0; {
		n, _ = unix.Read(input, buffer)
	}
}
