package procgroup

import (
	"os"
	"testing"
	"time"
)

const statTail = ") T 7 8 9 0 -1 4194304 1 0 0 0 1 2 3 4 20 0 5 0 123456 1000 10\n"

// FuzzStatName checks that no process name can change how the rest is read.
func FuzzStatName(f *testing.F) {
	for _, name := range []string{"sh", "", "a b", ") Z 1 1 1", "((\n))", "\xff"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		_, _ = parseStat([]byte(name))
		got, err := parseStat([]byte("42 (" + name + statTail))
		want := Process{
			Identity: Identity{Start: 123456}, Parent: 7, Name: name,
			Group: 8, state: stopped, threads: 5, cpu: 100 * time.Millisecond,
		}
		if err != nil || got != want {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

func TestAChildThatNeverExecutedIsKnown(t *testing.T) {
	p, err := parseStat([]byte("42 (sh) Z 7 8 9 0 -1 4195404 1 0 0 0 1 2 3 4 20 0 1 0 123456 0 0\n"))
	if me, _ := lookup(os.Getpid()); err != nil || !p.onlyForked || me.onlyForked {
		t.Errorf("the child is %+v, %v; this process is %+v", p, err, me)
	}
}

func TestFindCgroup(t *testing.T) {
	mount := func(root, at string) string {
		return "20 1 0:5 / /proc rw - proc proc rw\n30 1 0:26 " + root + " " + at + " rw shared:4 - cgroup2 cgroup2 rw\n"
	}
	for _, tc := range []struct{ name, memberships, mounts, want string }{
		{"unified", "0::/user.slice/a.scope\n", mount("/", "/sys/fs/cgroup"), "/sys/fs/cgroup/user.slice/a.scope"},
		{"hybrid", "10:cpu:/x\n0::/\n", mount("/", "/sys/fs/cgroup/unified"), "/sys/fs/cgroup/unified"},
		{"subtree mounted", "0::/docker/abc/job\n", mount("/docker/abc", `/my\040cgroup`), "/my cgroup/job"},
		{"another subtree mounted", "0::/docker/abcd\n", mount("/docker/abc", "/sys/fs/cgroup"), ""},
		{"outside the namespace", "0::/../other\n", mount("/", "/sys/fs/cgroup"), ""},
		{"version 1 only", "1:cpu:/\n", mount("/", "/sys/fs/cgroup"), ""},
	} {
		if got, err := findCgroup(tc.memberships, tc.mounts); got != tc.want || (err != nil) != (tc.want == "") {
			t.Errorf("%s: got %q, %v", tc.name, got, err)
		}
	}
}
