package admission

import (
	"context"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// TEMPORARY: these forward until every caller has moved.

var shorten, unsettled = text.Shorten, mayStillRun

func (g *Gate) Unless(stop context.Context) Caller { return g.Supervision().Unless(stop) }
func (g *Gate) Standing(ctx context.Context, id string) (Standing, error) {
	return g.Supervision().Standing(ctx, id)
}
func (g *Gate) Hurry(ctx context.Context, ids ...string) error {
	return g.Supervision().Hurry(ctx, ids...)
}
func (g *Gate) Lineage(ctx context.Context, id string) ([]string, error) {
	return g.Supervision().Lineage(ctx, id)
}
func (g *Gate) Unanswered(ctx context.Context, id string, calls map[string]int64) error {
	return g.Supervision().Unanswered(ctx, id, calls)
}
func (g *Gate) Withhold(ctx context.Context, id, tool, call string) error {
	return g.Supervision().Withhold(ctx, id, tool, call)
}
func (g *Gate) Find(ctx context.Context, id string) (Run, error) { return g.Operator().Find(ctx, id) }
func (g *Gate) Approve(ctx context.Context, id, tool string) error {
	return g.Operator().Approve(ctx, id, tool)
}
func (g *Gate) TalliesOf(ctx context.Context, ids []string) (map[string][]Tally, error) {
	return g.Operator().TalliesOf(ctx, ids)
}
func (g *Gate) Latest(ctx context.Context, id string, t Tally) (Record, error) {
	return g.Operator().Latest(ctx, id, t)
}
func (g *Gate) CheckWritable(ctx context.Context) error     { return g.Operator().CheckWritable(ctx) }
func (g *Gate) KillAll(ctx context.Context) (Killed, error) { return g.KillWhere(ctx, Filter{}) }
func (g *Gate) Renew(ctx context.Context, id, secret string) error {
	return g.As(secret).Renew(ctx, id)
}
func (g *Gate) Authenticate(ctx context.Context, role Role, secret, run string) error {
	return g.As(secret).Authenticate(ctx, role, run)
}
