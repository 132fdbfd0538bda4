package registry

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// An entry that its own processes leave behind is withdrawn by the next command
// on its store. For a store that has been deleted none comes, so now and then a
// new run clears up for all stores.
const (
	sweepOneIn = 64
	// staleAfter leaves time to repair a store that still has an outcome to take.
	staleAfter = 30 * 24 * time.Hour
)

// sweep removes the entries that were last written before limit and lead to no
// process, with their sockets and empty cgroups. Whatever it cannot judge stays.
func (f folder) sweep(limit time.Time) {
	files, _ := os.ReadDir(f.path)
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), entrySuffix) {
			continue
		}
		if info, err := file.Info(); err != nil || !info.ModTime().Before(limit) {
			continue
		}
		e, err := read(filepath.Join(f.path, file.Name()))
		if err != nil || !e.Lost() {
			continue
		}
		tree := procgroup.Find(e.Tree)
		if left, err := tree.Processes(); err == nil && len(left) == 0 {
			tree.Stop(context.Background(), 0) // for its cgroup
			e.Remove()
		}
	}
}
