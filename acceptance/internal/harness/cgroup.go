package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Cgroup is a cgroup v2 made by the harness, below the caller's own.
type Cgroup struct {
	Dir    string
	handle *os.File
}

// NewCgroup makes an empty cgroup. It fails where the caller may not, and
// where the kernel has no cgroup.kill.
func NewCgroup() (*Cgroup, error) {
	parent, err := ownCgroup()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "acceptance-")
	if err != nil {
		return nil, err
	}
	_, err = os.Stat(filepath.Join(dir, "cgroup.kill"))
	err = errors.Join(err, os.Chmod(dir, 0o755))
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	handle, err := os.Open(dir)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return &Cgroup{Dir: dir, handle: handle}, nil
}

// Below lists the cgroups under this one, parents first.
func (c *Cgroup) Below() []string {
	var dirs []string
	_ = filepath.WalkDir(c.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != c.Dir {
			dirs = append(dirs, path)
		}
		return nil // one that vanishes meanwhile is simply not listed
	})
	return dirs
}

// PIDs lists the processes in this cgroup and under it.
func (c *Cgroup) PIDs() []int {
	var pids []int
	for _, dir := range append(c.Below(), c.Dir) {
		list, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		for field := range strings.FieldsSeq(string(list)) {
			if pid, err := strconv.Atoi(field); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// Remove kills whatever is in the cgroup, and removes it with those under it.
func (c *Cgroup) Remove() error {
	defer c.handle.Close()
	if os.Remove(c.Dir) == nil {
		return nil
	}
	err := os.WriteFile(filepath.Join(c.Dir, "cgroup.kill"), []byte("1"), 0)
	if err == nil && Eventually(func() bool {
		for _, dir := range slices.Backward(c.Below()) {
			os.Remove(dir)
		}
		err = os.Remove(c.Dir)
		return err == nil
	}) {
		return nil
	}
	return fmt.Errorf("remove the test's cgroup: %w", err)
}
