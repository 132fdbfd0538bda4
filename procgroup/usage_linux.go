package procgroup

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"time"
	"unsafe"

	"github.com/shirou/gopsutil/v3/process"
	"golang.org/x/sys/unix"
)

func cpuTime(p Process) (time.Duration, error) {
	if p.hidden {
		return 0, errHidden
	}
	return p.cpu, nil
}

// runTime reads the clock that clock_getcpuclockid(3) names, as anyone may.
func runTime(p Process) (time.Duration, error) {
	const schedulerClock = 2
	var used unix.Timespec
	// The call cannot block, and a raw one spares a [Pacer] the waking of Go's monitor thread.
	_, _, errno := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, uintptr(^p.PID<<3|schedulerClock), uintptr(unsafe.Pointer(&used)), 0)
	if errno != 0 {
		return 0, errno
	}
	return time.Duration(used.Nano()), nil
}

// ioCounts reads the file itself, because gopsutil gives the bytes that reached
// a disk but not those that went through pipes, terminals and caches.
func ioCounts(p Process) (io IO, err error) {
	var buf [512]byte
	text, err := readSmall("/proc/"+strconv.Itoa(p.PID)+"/io", buf[:])
	if err == nil {
		const format = "rchar: %d\nwchar: %d\nsyscr: %d\nsyscw: %d"
		_, err = fmt.Sscanf(string(text), format, &io.BytesRead, &io.BytesWritten, &io.Reads, &io.Writes)
	}
	return io, err
}

func memory(p Process) int64 {
	size, _ := sizeIn(p, "status", "RssAnon", "RssShmem", "VmSwap")
	return size
}

func memoryShare(p Process) int64 {
	if p.onlyForked && borrowsMemory(p) {
		return 0
	}
	size, known := sizeIn(p, "smaps_rollup", "Pss_Anon", "Pss_Shmem", "SwapPss")
	if !known { // it refuses inspection, or Linux is older than 5.3
		return memory(p)
	}
	return size
}

// borrowsMemory reports whether p runs in its parent's memory, as it does between vfork and exec.
func borrowsMemory(p Process) bool {
	const addressSpace = 1 // KCMP_VM
	order, _, errno := unix.Syscall(unix.SYS_KCMP, uintptr(p.PID), uintptr(p.Parent), addressSpace)
	return errno == 0 && order == 0
}

// sizeIn adds up lines of one of p's files in /proc, and says whether all were there.
func sizeIn(p Process, file string, names ...string) (size int64, known bool) {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(p.PID) + "/" + file) // then no line is there
	known = true
	for _, name := range names {
		var kibibytes int64
		_, rest, _ := bytes.Cut(text, []byte("\n"+name+":"))
		_, err := fmt.Fscan(bytes.NewReader(rest), &kibibytes)
		size, known = size+kibibytes<<10, known && err == nil
	}
	return size, known
}

func residentSize(p Process) (uint64, error) {
	memory, err := p.stats().MemoryInfo()
	if err != nil {
		return 0, err
	}
	return memory.RSS, nil
}

func fullName(p Process) string {
	name, err := p.stats().Name()
	if err != nil {
		return p.Name
	}
	return name
}

// stats skips gopsutil's constructor, which would signal the PID to test it.
func (p Process) stats() *process.Process { return &process.Process{Pid: int32(p.PID)} }
