package protocol

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
)

// StopSignals delivers the signals that ask a helper to end the run.
func StopSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 4)
	launch.Catch(signals, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT)
	return signals
}

// InLeadersGroup reports whether group is that of the session's leader, where no
// shell does job control.
func InLeadersGroup(group int) bool {
	session, err := unix.Getsid(0)
	return err == nil && session == group
}
