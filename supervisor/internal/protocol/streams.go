package protocol

import (
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
)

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
