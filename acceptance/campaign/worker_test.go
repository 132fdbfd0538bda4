//go:build campaign && linux

package campaign

import (
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A deed is one use of the gate by a job. Its name is the job's only one of that
// name, and begins with "late" if the job had had its SIGTERM before it began.
type deed struct {
	name string
	// kind counts up, for the deed to choose among its forms.
	kind int
	// lasting says that it goes on until the stop ends it.
	lasting bool
	// stopping is closed at the SIGTERM.
	stopping <-chan struct{}
}

// forms is a multiple of the number of forms that any deed has.
const forms = 6

// work is a job that keeps doing deeds, before its SIGTERM and after. It cleans up
// and exits, unless it is stubborn. Its lifeline hears when it is under way.
func work(stubborn bool, do func(deed)) int {
	terminated, stopping := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(terminated, syscall.SIGTERM)
	line, err := holdLifeline()
	if err != nil {
		return 1
	}
	var serial atomic.Int64
	next := func(phase string, kind int, lasting bool) {
		do(deed{fmt.Sprint(phase, "-", serial.Add(1)), kind, lasting, stopping})
	}
	var busy sync.WaitGroup
	busy.Go(func() { next("early", 0, true) })
	const loops, most = 2, 300
	for loop := range loops {
		busy.Go(func() {
			for n := 0; n < most && !isClosed(stopping); n++ {
				next("early", n+loop*forms/loops, false)
				if n == 1 && loop == 0 {
					fmt.Fprintln(line)
				}
			}
		})
	}
	<-terminated
	close(stopping)
	for kind := range forms {
		busy.Go(func() { next("late", kind, false) })
	}
	for n := 0; stubborn && n < most; n++ {
		next("late", n, false)
		time.Sleep(5 * time.Millisecond)
	}
	busy.Wait()
	note("cleaned up")
	return 0
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// holdLifeline opens the lifeline so that every child inherits it.
func holdLifeline() (*os.File, error) {
	fd, err := syscall.Open("lifeline", syscall.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	held, err := syscall.Dup(fd) // which no finalizer closes
	return os.NewFile(uintptr(held), "lifeline"), err
}

// note adds a line to the job's own account of itself.
func note(words ...any) {
	file, err := os.OpenFile("notes", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		defer file.Close()
		fmt.Fprintln(file, words...)
	}
}
