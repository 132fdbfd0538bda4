package control

import (
	"context"
	"errors"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// Route returns the base URL by which a process inside a metered run reaches
// upstream through the meter. The name is as in meter.Account.Route.
func Route(ctx context.Context, name, upstream string) (string, error) {
	parent, err := FindParentRun(ctx, admission.Paths{})
	if err != nil {
		return "", err
	}
	if parent == nil || !parent.Metered {
		return "", errors.New("this process is not inside a metered run")
	}
	r, err := protocol.CallParent(ctx, parent.Socket, protocol.Request{Meter: &protocol.MeterRequest{Name: name, Upstream: upstream}})
	return r.Meter.URL, err
}
