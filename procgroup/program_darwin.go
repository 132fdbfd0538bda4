package procgroup

import (
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// programOf reads kern.procargs2: a count, the file, padding, the arguments and
// the environment. The folder is the one that the starting shell exported.
func programOf(pid int) (p Program) {
	raw, err := unix.SysctlRaw("kern.procargs2", pid)
	if err != nil || len(raw) < 4 {
		return p
	}
	count := int(binary.NativeEndian.Uint32(raw))
	file, rest, _ := strings.Cut(string(raw[4:]), "\x00")
	words := strings.Split(strings.TrimLeft(rest, "\x00"), "\x00")
	if len(words) <= count {
		return p
	}
	p.File, p.Args, p.Env = file, words[:count], words[count:]
	if end := slices.Index(p.Env, ""); end >= 0 {
		p.Env = p.Env[:end]
	}
	for _, pair := range p.Env {
		if dir, ok := strings.CutPrefix(pair, "PWD="); ok {
			p.Dir = dir
		}
	}
	return p
}

// arrivals compares tables. A name changes when its process executes another program.
type arrivals struct{ names map[Identity]string }

func (a *arrivals) resume(_ *Tree, wanted func([]string) bool) []Identity { return a.next(wanted) }

func (a *arrivals) next(wanted func([]string) bool) (found []Identity) {
	all, err := listProcesses()
	if err != nil {
		return nil
	}
	names := make(map[Identity]string, len(all))
	for _, p := range all {
		names[p.Identity] = p.Name
		if a.names[p.Identity] == p.Name {
			continue
		}
		if args := programOf(p.PID).Args; len(args) > 0 && wanted(args) {
			found = append(found, p.Identity)
		}
	}
	a.names = names
	return found
}
