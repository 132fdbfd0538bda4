package sidecar

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"
)

func TestABacklogThatRefusesIsOutlasted(t *testing.T) {
	refusals := 3
	busy := func() (net.Conn, error) {
		refusals--
		if refusals >= 0 {
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		}
		return nil, nil
	}
	if _, err := outlastRefusals(busy, time.Minute); err != nil {
		t.Errorf("a busy socket: %v", err)
	}
	refusals = 1 << 30
	if _, err := outlastRefusals(busy, 0); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a dead socket: %v", err)
	}
}
