package console

import (
	"cmp"
	"context"
	"time"
)

// A setting is what the page needs to show a list of runs.
type setting struct {
	Now    time.Time         `json:"now"`
	Shared bool              `json:"shared"` // the store, between hosts
	Names  map[string]string `json:"names"`  // by id, of at least the runs' parents
}

func (c *Console) newSetting() setting {
	return setting{time.Now(), c.config.Gate.Paths().Shared(), map[string]string{}}
}

// name adds a run to names, unless it is there.
func (c *Console) name(ctx context.Context, names map[string]string, id string) {
	if id != "" && names[id] == "" {
		names[id] = c.nameOf(ctx, id)
	}
}

// nameOf returns a run's name, or else its id.
func (c *Console) nameOf(ctx context.Context, id string) string {
	run, _ := c.config.Gate.Run(ctx, id) // the id will do
	return cmp.Or(run.Name, id)
}
