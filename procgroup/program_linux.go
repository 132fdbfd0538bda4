package procgroup

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
)

func programOf(pid int) (p Program) {
	dir := "/proc/" + strconv.Itoa(pid)
	process, _ := lookup(pid)
	p.Lone = process.threads == 1
	p.File, _ = os.Readlink(dir + "/exe")
	p.Dir, _ = os.Readlink(dir + "/cwd")
	args, _ := os.ReadFile(dir + "/cmdline")
	p.Args = splitAtNUL(args)
	env, err := os.ReadFile(dir + "/environ")
	// If the process has exited or executed meanwhile, that environment is not this program's.
	if again, _ := os.ReadFile(dir + "/cmdline"); !bytes.Equal(args, again) {
		return Program{}
	}
	if err == nil && len(args) > 0 {
		p.Env = append([]string{}, splitAtNUL(env)...)
	}
	return p
}

func splitAtNUL(text []byte) []string {
	if len(text) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
}

func firstArgs(id int) []string {
	var buf [2048]byte
	text, _ := readSmall("/proc/"+strconv.Itoa(id)+"/cmdline", buf[:])
	return splitAtNUL(text)
}

// arrivals goes by the numbers that the kernel has given out, to threads too, so
// a host that starts nothing costs one read.
type arrivals struct{ newest int }

// resume forgets the numbers that were given out while tree was at rest, and goes by its list instead.
func (a *arrivals) resume(tree *Tree, wanted func([]string) bool) (found []Identity) {
	newest := newestPID()
	members, err := tree.Processes()
	if err != nil {
		return a.next(wanted)
	}
	a.newest = newest
	for _, p := range members {
		if args := firstArgs(p.PID); len(args) > 0 && wanted(args) {
			found = append(found, p.Identity)
		}
	}
	return found
}

// maxNewIDs is where listing every process becomes cheaper than trying each number.
const maxNewIDs = 4096

func (a *arrivals) next(wanted func([]string) bool) (found []Identity) {
	if a.newest == 0 {
		a.newest = os.Getpid()
	}
	var ids []int
	newest := newestPID()
	if newest < a.newest || newest-a.newest > maxNewIDs {
		ids, _ = numbersIn("/proc")
	} else {
		for id := a.newest + 1; id <= newest; id++ {
			ids = append(ids, id)
		}
	}
	a.newest = newest
	for _, id := range ids {
		if args := firstArgs(id); len(args) == 0 || !wanted(args) {
			continue
		}
		process, err := Identify(threadGroupOf(id))
		if err == nil && !slices.Contains(found, process) {
			found = append(found, process)
		}
	}
	return found
}

// threadGroupOf returns the PID of the process that a thread belongs to, or zero.
func threadGroupOf(id int) int {
	var buf [512]byte
	status, _ := readSmall("/proc/"+strconv.Itoa(id)+"/status", buf[:])
	_, rest, _ := bytes.Cut(status, []byte("\nTgid:\t"))
	number, _, _ := bytes.Cut(rest, []byte("\n"))
	pid, _ := strconv.Atoi(string(number))
	return pid
}
