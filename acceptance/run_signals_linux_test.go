package acceptance_test

import (
	"fmt"
	"syscall"
	"testing"
)

func TestEverySignalWithNoOtherMeaningReachesTheCommand(t *testing.T) {
	r := newRig(t)
	signals := []syscall.Signal{
		syscall.SIGABRT, syscall.SIGPWR, syscall.SIGTRAP, syscall.SIGSYS, syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGILL,
		syscall.SIGXCPU, syscall.SIGXFSZ, syscall.SIGVTALRM, syscall.SIGIO, 35, 64,
	}
	var traps string
	for _, sig := range signals {
		traps += fmt.Sprintf("trap 'echo got %d.' %[1]d; ", sig)
	}
	guard := r.Start(r.runSh("", traps+"echo ready; "+awaitFile("leave"))...).Await("ready")
	for _, sig := range signals {
		guard.Signal(sig)
		guard.Await(fmt.Sprintf("got %d.", sig))
	}
	r.Write("leave", "")
	guard.Wait().Exits(0).StderrIs("")
}
