package drill

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/escape"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// confineSteps tries the ways out of a confined job, where the host can confine one.
func confineSteps(o Options) []step {
	if _, err := confine.Available(); err != nil {
		return nil
	}
	return []step{{"confine: ways out", func(ctx context.Context, dir string) error {
		attempt := escape.Attempt{Dir: filepath.Join(dir, "job"), Binary: o.Binary, Player: o.Player, Flags: []string{"--confine"}}
		results, err := attempt.Run(ctx)
		for _, result := range results {
			if result.Stopped == "" {
				err = errors.Join(err, fmt.Errorf("a confined job could %s", result.Name))
			}
		}
		return err
	}}}
}
