package supervise

import (
	"fmt"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
)

// headroom is several times the memory that a stop adds to a helper.
const headroom = 32 << 20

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
