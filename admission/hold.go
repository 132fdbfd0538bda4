package admission

import (
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// holdOver is the Reason of a pending request whose caller has given up waiting.
const holdOver = "the agent has stopped waiting"

// HoldOver reports whether the call was held and no longer is, so that an
// approval runs nothing until the call is made again.
func (r InboxRequest) HoldOver() bool { return r.State == Pending && r.Reason == holdOver }

// noteHold sets the reason of a request that is still pending. Only what an
// operator is told depends on it, so it neither fails nor waits for long.
func (g *Gate) noteHold(ctx context.Context, id, reason string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 150*time.Millisecond)
	defer cancel()
	_ = g.update(ctx, store.Routine, func(t *txn) error {
		r, err := t.request(id)
		if err == nil && r.State == string(Pending) && r.Reason != reason {
			r.Reason = reason
			t.changes.Requests = append(t.changes.Requests, r)
		}
		return err
	})
}
