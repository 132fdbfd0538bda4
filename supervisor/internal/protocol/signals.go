package protocol

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// StopSignals delivers the signals that ask a helper to end the run.
func StopSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 4)
	Catch(signals, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT)
	return signals
}

// Catch leaves alone a signal that we were started ignoring, as under nohup.
// Catching it would give it back to the command.
func Catch(to chan<- os.Signal, signals ...os.Signal) {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(to, sig)
		}
	}
}

// InLeadersGroup reports whether group is that of the session's leader, where no
// shell does job control.
func InLeadersGroup(group int) bool {
	session, err := unix.Getsid(0)
	return err == nil && session == group
}
