package supervise

import (
	"fmt"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
)

// headroom is ample for a stop. That takes a few megabytes, but Go reserves
// address space for its heap 64 MB at a time.
const headroom = 96 << 20

// checkHeadroom refuses a limit such as "ulimit -d" that leaves enough to start a tree but
// not to stop it. The guard has the same limit, so both would die at the same allocation.
func checkHeadroom() error {
	launch.ReserveThreads() // their stacks count too
	probe, err := syscall.Mmap(-1, 0, headroom, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return fmt.Errorf("the %d MB that a stop may need are not free (see ulimit -d and -v): %w", headroom>>20, err)
	}
	return syscall.Munmap(probe)
}
