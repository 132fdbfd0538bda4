package harness

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// MemoryLimit is a memory cgroup below the caller's own.
type MemoryLimit struct {
	dir, events string
}

// LimitMemory makes a cgroup with that many bytes and no swap, which the world's
// user may join. It skips the test on a host where the caller cannot make one.
func (w *World) LimitMemory(bytes int) MemoryLimit {
	w.t.Helper()
	memberships, _ := os.ReadFile("/proc/self/cgroup") // without it, there is no controller to find
	_, own, version1 := strings.Cut(string(memberships), ":memory:")
	own, _, _ = strings.Cut(own, "\n")
	if !version1 {
		if w.Cgroup == nil || !w.Exists(filepath.Join(w.Cgroup.Dir, "memory.max")) {
			w.t.Skipf("needs a memory cgroup of its own")
		}
		m := MemoryLimit{w.Cgroup.Dir, "memory.events"}
		w.must(m.set("memory.max", bytes))
		_ = m.set("memory.swap.max", 0) // absent where swap is not counted
		return m
	}
	dir, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/memory", own), "acceptance-")
	if err != nil || w.Cgroup == nil {
		os.Remove(dir)
		w.t.Skipf("needs cgroups of its own: %v", err)
	}
	w.t.Cleanup(func() {
		w.must(os.WriteFile(filepath.Join(w.Cgroup.Dir, "cgroup.kill"), []byte("1"), 0))
		Until(w.t, "the memory cgroup to empty", func() bool { return os.Remove(dir) == nil })
	})
	m := MemoryLimit{dir, "memory.oom_control"}
	w.must(m.set("memory.limit_in_bytes", bytes))
	w.must(m.set("memory.swappiness", 0))
	w.must(m.set("memory.oom_control", 0)) // the parent's choice is inherited
	w.own(dir)
	w.own(filepath.Join(dir, "cgroup.procs"))
	return m
}

func (m MemoryLimit) set(file string, value int) error {
	return os.WriteFile(filepath.Join(m.dir, file), []byte(strconv.Itoa(value)), 0)
}

// Join returns a shell command that puts its shell under the limit.
func (m MemoryLimit) Join() string {
	if m.events == "memory.events" {
		return ":" // the whole world is under it
	}
	return "echo $$ >" + filepath.Join(m.dir, "cgroup.procs")
}

// Kills counts the processes that the kernel has killed for lack of memory.
func (m MemoryLimit) Kills() int {
	events, _ := os.ReadFile(filepath.Join(m.dir, m.events)) // a caller that waits for a kill gives up
	_, count, _ := strings.Cut(string(events), "\noom_kill ")
	count, _, _ = strings.Cut(count, "\n")
	n, _ := strconv.Atoi(count)
	return n
}
