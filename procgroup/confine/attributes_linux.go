package confine

import (
	"encoding/binary"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Landlock does not guard a file's mode, owner, times or extended attributes. So the
// warden opens the file that the caller means, sees where that very file lies, and
// changes it itself. Nothing that the caller does meanwhile can make it another file.

// none stands for an argument that a call lacks.
const none = -1

// An attributeCall is a system call that changes one file.
type attributeCall struct {
	number int
	// These say which arguments hold a descriptor, a path that starts at it, and AT_ flags.
	fd, path, flags int
	noFollow        bool
	// read takes the change from the arguments that come after the file.
	read func(r *Request, args []uint64) (change, error)
}

// A change is made to the file at a path.
type change func(path string) error

func attributeCalls() []attributeCall {
	return []attributeCall{
		{unix.SYS_FCHMOD, 0, none, none, false, readMode},
		{unix.SYS_FCHMODAT, 0, 1, none, false, readMode},
		{unix.SYS_FCHMODAT2, 0, 1, 3, false, readMode},
		{unix.SYS_FCHOWN, 0, none, none, false, readOwner},
		{unix.SYS_FCHOWNAT, 0, 1, 4, false, readOwner},
		{unix.SYS_UTIMENSAT, 0, 1, 3, false, readTimes(1)},
		{unix.SYS_SETXATTR, none, 0, none, false, readAttribute},
		{unix.SYS_LSETXATTR, none, 0, none, true, readAttribute},
		{unix.SYS_FSETXATTR, 0, none, none, false, readAttribute},
		{unix.SYS_REMOVEXATTR, none, 0, none, false, readRemoval},
		{unix.SYS_LREMOVEXATTR, none, 0, none, true, readRemoval},
		{unix.SYS_FREMOVEXATTR, 0, none, none, false, readRemoval},
	}
}

func readMode(_ *Request, args []uint64) (change, error) {
	return func(path string) error { return unix.Chmod(path, uint32(args[0])) }, nil
}

func readOwner(_ *Request, args []uint64) (change, error) {
	return func(path string) error { return unix.Chown(path, int(int32(args[0])), int(int32(args[1]))) }, nil
}

// readTimes reads two times. Each is seconds and a fraction in units of that many
// nanoseconds, or with a unit of zero only seconds.
func readTimes(unit int64) func(*Request, []uint64) (change, error) {
	return func(r *Request, args []uint64) (change, error) {
		var times []unix.Timespec // nil means now
		if args[0] != 0 {
			size := 16
			if unit == 0 {
				size = 8
			}
			raw := make([]byte, 2*size)
			if err := r.Read(args[0], raw); err != nil {
				return nil, err
			}
			for _, one := range [][]byte{raw[:size], raw[size:]} {
				seconds, fraction := binary.NativeEndian.Uint64(one), binary.NativeEndian.Uint64(one[size-8:])
				times = append(times, unix.Timespec{Sec: int64(seconds), Nsec: int64(fraction) * unit})
			}
		}
		return func(path string) error { return unix.UtimesNanoAt(unix.AT_FDCWD, path, times, 0) }, nil
	}
}

// The kernel's limits on an extended attribute.
const longestName, largestValue = 255, 64 << 10

func readAttribute(r *Request, args []uint64) (change, error) {
	name, err := r.String(args[0], longestName)
	if err != nil {
		return nil, err
	} else if args[2] > largestValue {
		return nil, unix.E2BIG
	}
	value := make([]byte, args[2])
	return func(path string) error { return unix.Setxattr(path, name, value, int(int32(args[3]))) }, r.Read(args[1], value)
}

func readRemoval(r *Request, args []uint64) (change, error) {
	name, err := r.String(args[0], longestName)
	return func(path string) error { return unix.Removexattr(path, name) }, err
}

func (w *Warden) changeAttribute(r *Request, call attributeCall) error {
	apply, err := call.read(r, r.Args[max(call.fd, call.path)+1:])
	if err != nil {
		return err
	}
	name, err := call.name(r)
	if err != nil {
		return err
	}
	start, err := name.start(r)
	if err != nil {
		return err
	} else if start != unix.AT_FDCWD {
		defer unix.Close(start)
	}
	specs := w.Specs(r.Thread)
	if !r.Valid() {
		return ErrGone
	}
	return AsJob(w.User, func() error {
		file := start
		if name.path != "" {
			// A link of /proc would lead to our own descriptors, or into another mount namespace.
			how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC | name.flags, Resolve: unix.RESOLVE_NO_MAGICLINKS}
			file, err = unix.Openat2(start, name.path, &how)
			if err != nil {
				return err
			}
			defer unix.Close(file)
		}
		handle := "/proc/self/fd/" + strconv.Itoa(file)
		if !mayChange(specs, file, handle) {
			return unix.EACCES
		}
		return apply(handle)
	})
}

func mayChange(specs []*Spec, file int, handle string) bool {
	var info unix.Stat_t
	path, err := os.Readlink(handle)
	if err != nil || unix.Fstat(file, &info) != nil {
		return false
	}
	switch kind := info.Mode & unix.S_IFMT; {
	case kind == unix.S_IFCHR || kind == unix.S_IFBLK: // to write to /dev/null is not to own it
		return false
	case !strings.HasPrefix(path, "/") || info.Nlink == 0 && strings.HasSuffix(path, " (deleted)"): // a pipe, or a file with no name
		return true
	}
	for _, spec := range specs {
		if !spec.Writes(path) {
			return false
		}
	}
	return true
}

// A fileName is a path that starts at one of the caller's descriptors. An empty one names that descriptor's file.
type fileName struct {
	fd    int
	path  string
	flags uint64 // for open
}

func (c attributeCall) name(r *Request) (name fileName, err error) {
	name.fd = unix.AT_FDCWD
	if c.fd != none {
		name.fd = int(int32(r.Args[c.fd]))
	}
	if c.path == none || c.fd != none && r.Args[c.path] == 0 { // futimens passes no path
		if name.fd < 0 {
			return name, unix.EBADF
		}
		return name, nil
	}
	var flags uint32
	if c.flags != none {
		flags = uint32(r.Args[c.flags])
	}
	if c.noFollow || flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		name.flags = unix.O_NOFOLLOW
	}
	name.path, err = r.String(r.Args[c.path], unix.PathMax-1)
	switch {
	case err != nil:
		return name, err
	case flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0:
		return name, unix.EINVAL
	case name.path == "" && flags&unix.AT_EMPTY_PATH == 0:
		return name, unix.ENOENT
	}
	// The C library names a descriptor like this, where a call takes none.
	for _, folder := range []string{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"} {
		rest, ok := strings.CutPrefix(name.path, folder)
		number, below, _ := strings.Cut(rest, "/")
		fd, err := strconv.ParseUint(number, 10, 31)
		if ok && err == nil {
			name.fd, name.path = int(fd), strings.TrimLeft(below, "/")
		}
	}
	return name, nil
}

// start returns our descriptor for where the name starts, or AT_FDCWD if it is absolute.
func (n fileName) start(r *Request) (int, error) {
	switch {
	case strings.HasPrefix(n.path, "/"):
		return unix.AT_FDCWD, nil
	case n.fd == unix.AT_FDCWD:
		return unix.Open("/proc/"+strconv.Itoa(r.Thread)+"/cwd", unix.O_PATH|unix.O_CLOEXEC, 0)
	}
	return r.Descriptor(n.fd)
}
