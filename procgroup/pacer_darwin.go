package procgroup

import (
	"context"
	"time"
)

// A Pacer spaces the looks of a loop that runs for as long as a tree does.
type Pacer struct{ ended <-chan struct{} }

// NewPacer returns a pacer that lasts until ctx ends.
func NewPacer(ctx context.Context) (*Pacer, error) { return &Pacer{ctx.Done()}, nil }

// Wait returns true after d, which must be positive, or false once the pacer has ended.
func (p *Pacer) Wait(d time.Duration) bool {
	select {
	case <-p.ended:
		return false
	case <-time.After(d):
		return true
	}
}
