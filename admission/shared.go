package admission

import (
	"cmp"
	"context"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/postgres"
)

// DefaultConnections is the most connections that a Gate has to a shared store.
const DefaultConnections = 8

// openShared connects to a store on PostgreSQL. It has no mirror, and its
// notices pass through the server.
func (g *Gate) openShared(ctx context.Context, o Options) error {
	if o.Connections < 0 {
		return errorf(CodeBadRequest, "a gate cannot have %d connections; give 0 for the default", o.Connections)
	}
	cfg := postgres.Config{
		URL: g.paths.DB, Connections: cmp.Or(o.Connections, DefaultConnections),
		LockWait: cmp.Or(o.LockWait, DefaultLockWait), UseReserve: o.UseReserve,
	}
	if o.Clock != nil {
		cfg.Now = o.Clock.now
	}
	server, err := postgres.Open(ctx, cfg)
	if err != nil {
		return err
	}
	g.key, g.store, g.watch, g.close = g.paths.Key(), server, server.Watch, server.Close
	return nil
}
