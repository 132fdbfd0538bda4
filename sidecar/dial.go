package sidecar

import (
	"context"
	"errors"
	"net"
	"runtime"
	"syscall"
	"time"
)

// busyFor is how long a Unix socket on macOS must refuse before it is taken for dead.
// There one with a full backlog gives the same error as one that nobody listens to.
const busyFor = 500 * time.Millisecond

// Dial is [net.Dialer.DialContext], but does not take a busy Unix socket for a dead one.
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	dial := func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) }
	if runtime.GOOS == "darwin" && network == "unix" {
		return outlastRefusals(dial, busyFor)
	}
	return dial()
}

func outlastRefusals(dial func() (net.Conn, error), patience time.Duration) (net.Conn, error) {
	for giveUp := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		conn, err := dial()
		if !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(giveUp) {
			return conn, err
		}
	}
}
