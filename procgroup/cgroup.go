package procgroup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// A cgroup is the folder of a cgroup v2 that we made. The empty one stands for
// a tree that has none: it holds nothing, and its operations do nothing.
type cgroup string

// cgroupName is what the cgroup of a tree kept by this process is called. An
// heir can work it out, and so remove one whose maker died before saying so.
func cgroupName(keeper Identity) string { return "deadbolt-" + keeper.String() }

func (c cgroup) write(file, value string) error {
	if c == "" {
		return nil
	}
	f, err := os.OpenFile(filepath.Join(string(c), file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}

// events returns the text of cgroup.events. A cgroup that is gone holds nothing.
func (c cgroup) events() string {
	events, err := os.ReadFile(filepath.Join(string(c), "cgroup.events"))
	if errors.Is(err, fs.ErrNotExist) {
		return "populated 0"
	}
	return string(events)
}

// empty and frozen are both false if the kernel's word cannot be read.
func (c cgroup) empty() bool  { return c == "" || strings.Contains(c.events(), "populated 0") }
func (c cgroup) frozen() bool { return c == "" || strings.Contains(c.events(), "frozen 1") }

// folders lists c and the cgroups that its processes made, deepest first.
func (c cgroup) folders() []string {
	var info syscall.Stat_t
	if c == "" || errors.Is(syscall.Stat(string(c), &info), fs.ErrNotExist) {
		return nil
	}
	var all []string
	if info.Nlink > 2 { // else it has no folder inside
		entries, _ := os.ReadDir(string(c))
		for _, entry := range entries {
			if entry.IsDir() {
				all = append(all, cgroup(filepath.Join(string(c), entry.Name())).folders()...)
			}
		}
	}
	return append(all, string(c))
}

// processes returns the PIDs in c and below, as far as they can be read. Only
// empty and remove show that there are none.
func (c cgroup) processes() map[int]bool {
	pids := map[int]bool{}
	for _, folder := range c.folders() {
		list, _ := os.ReadFile(filepath.Join(folder, "cgroup.procs"))
		for _, pid := range numbersOf(list) {
			pids[pid] = true
		}
	}
	return pids
}

// numbersOf returns those words of a text that are numbers.
func numbersOf(text []byte) []int {
	var numbers []int
	for word := range bytes.FieldsSeq(text) {
		if n, err := strconv.Atoi(string(word)); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// remove succeeds only if no process is left in c or below.
func (c cgroup) remove() error {
	for _, folder := range c.folders() {
		if err := syscall.Rmdir(folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return &fs.PathError{Op: "remove cgroup", Path: folder, Err: err}
		}
	}
	return nil
}

// removeCgroupsOf removes the cgroups that were made by keepers among the given
// processes, which we have killed. A tree without a cgroup has them beside it,
// not below.
func removeCgroupsOf(killed map[int]bool) {
	if len(killed) == 0 {
		return
	}
	parent, err := ownCgroup()
	if err != nil {
		return
	}
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		var keeper Identity
		if _, err := fmt.Sscanf(entry.Name(), "deadbolt-%d-%x-", &keeper.PID, &keeper.Start); err != nil || !killed[keeper.PID] {
			continue
		}
		here, _ := host()
		keeper.Boot, keeper.Namespace = here.Boot, here.Namespace
		if entry.Name() == cgroupName(keeper) && !keeper.Alive() {
			_ = cgroup(filepath.Join(parent, entry.Name())).remove() // it is empty, or not ours after all
		}
	}
}
