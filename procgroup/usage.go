package procgroup

import "time"

// The readings below fail for a process that has just gone, or that this user
// may not inspect. One that macOS lacks fails with errors.ErrUnsupported.

// CPUTime returns the processor time that p has used, with the children that it
// has reaped. On Linux that is counted in hundredths of a second.
func (p Process) CPUTime() (time.Duration, error) { return cpuTime(p) }

// RunTime returns exactly how long p's own threads have run. It is known even
// of a process that refuses inspection, and stands still only while p sleeps.
func (p Process) RunTime() (time.Duration, error) { return runTime(p) }

// IO counts the read and write calls of a process and its reaped children.
// Calls of the send and recv families are not counted.
type IO struct{ Reads, BytesRead, Writes, BytesWritten uint64 }

// IOCounts returns what p has read and written.
func (p Process) IOCounts() (IO, error) { return ioCounts(p) }

// ResidentSize returns how many bytes of p are in memory.
func (p Process) ResidentSize() (uint64, error) { return residentSize(p) }

// FullName returns p's Name, which the kernel cuts at 15 bytes, whole.
func (p Process) FullName() string {
	if len(p.Name) < 15 {
		return p.Name
	}
	return fullName(p)
}

// Memory returns how many bytes p holds in memory or swap, apart from files that it
// has mapped. On macOS it is the ResidentSize. It is 0 for a process that is gone.
func (p Process) Memory() int64 { return memory(p) }

// MemoryShare is Memory with each shared page divided among those who share it,
// where that is known. It takes longer, in proportion to the size.
func (p Process) MemoryShare() int64 { return memoryShare(p) }
