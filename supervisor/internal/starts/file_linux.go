package starts

import (
	"bytes"
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// The kernel's limits.
const maxLinks, maxInterpreters, maxFirstLine = 40, 5, 256

// A view is the file system as one process sees it, which may have another root
// and other mounts, and has another /proc/self.
type view struct {
	proc string // its folder in /proc
	cwd  string // our path to its working folder
}

// start describes what executing file runs. A relative path begins at from.
func (v view) start(from, file string, argv []string) (s Start) {
	var argv0, words []string
	if len(argv) > 0 {
		argv0, words = argv[:1], argv[1:]
	}
	at := place{from: -1}
	defer at.close()
	for range 1 + maxInterpreters {
		names, errno := v.find(&at, from, file)
		if s.Programs == nil {
			s.Errno = errno
		}
		s.Programs = append(s.Programs, policy.Program{Names: slices.Concat(names, argv0), Words: words})
		if errno != 0 {
			break
		}
		interpreter, option := at.interpreter()
		loaded := loadedBy(names, words)
		switch {
		case interpreter != "":
			file, words = interpreter, slices.Concat(option, []string{file}, words)
		case loaded >= 0:
			file, words = words[loaded], words[loaded+1:]
		default:
			s.Programs = append(s.Programs, v.inside(&at, s.Programs[len(s.Programs)-1])...)
			return s
		}
		from, argv0 = v.cwd, nil
	}
	return s
}

// inside returns what a program runs by itself, as in "busybox sh deploy.sh".
func (v view) inside(at *place, p policy.Program) (programs []policy.Program) {
	for p, found := p.Inner(); found && len(programs) < maxInterpreters; p, found = p.Inner() {
		p.Names, _ = v.find(at, v.cwd, p.Names[0]) // it need not be a file
		programs = append(programs, p)
	}
	return programs
}

// A place is a path with no ordinary link in it, from an open folder. Each way through
// /proc costs several times what the rest of a path does, so it is taken once.
type place struct {
	from int
	path string
	// fromRoot says that the folder is the process's root.
	fromRoot bool
}

// restart moves p to a path of our own. If that cannot be opened, all that follows fails.
func (p *place) restart(path string) {
	p.close()
	fd, _ := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	*p = place{from: fd, path: "."}
}

func (p *place) restartAtRoot(v view) {
	if !p.fromRoot {
		p.restart(v.proc + "/root")
	}
	p.path, p.fromRoot = ".", true
}

func (p *place) close() {
	if p.from >= 0 {
		unix.Close(p.from)
	}
}

func (p *place) isProc() bool {
	if p.fromRoot && !strings.Contains(p.path, "proc") {
		return false
	}
	fd, err := unix.Openat(p.from, p.path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.PROC_SUPER_MAGIC
}

// find follows file's links, and moves at to where they end. It returns each name that
// the file goes by on the way, and the error that executing it is bound to give.
func (v view) find(at *place, from, file string) (names []string, errno syscall.Errno) {
	if path.IsAbs(file) {
		at.restartAtRoot(v)
	} else {
		at.restart(from)
	}
	names = []string{file}
	var buffer [unix.PathMax]byte
	for rest, links := file, 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		if name == "" || name == "." || name == ".." && at.fromRoot && at.path == "." {
			continue
		}
		if (name == "self" || name == "thread-self") && at.isProc() {
			at.restart(v.proc)
			continue
		}
		size, err := unix.Readlinkat(at.from, at.path+"/"+name, buffer[:])
		if err != nil { // it is no link, or the stat below will fail too
			at.path += "/" + name
			continue
		}
		target := string(buffer[:size])
		links++
		switch {
		case links > maxLinks:
			return names, unix.ELOOP
		case at.isProc(): // such a link leads to an open file, whatever has become of its name
			at.path += "/" + name
			if rest == "" {
				names = slices.Insert(names, 0, strings.TrimSuffix(target, " (deleted)"))
			}
			continue
		case path.IsAbs(target):
			at.restartAtRoot(v)
		}
		if rest == "" {
			names, rest = append(names, target), target
		} else {
			rest = target + "/" + rest
		}
	}
	var status unix.Stat_t
	err := unix.Fstatat(at.from, at.path, &status, 0)
	switch {
	case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR):
		errors.As(err, &errno)
	case err == nil && (status.Mode&unix.S_IFMT != unix.S_IFREG || status.Mode&0o111 == 0):
		errno = unix.EACCES
	}
	return names, errno
}

// interpreter reads a script's #! line as the kernel does: all that follows the
// interpreter is one option.
func (p *place) interpreter() (interpreter string, option []string) {
	fd, err := unix.Openat(p.from, p.path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return "", nil
	}
	defer unix.Close(fd)
	var head [maxFirstLine]byte
	n, _ := unix.Pread(fd, head[:], 0)
	line, isScript := bytes.CutPrefix(head[:max(n, 0)], []byte("#!"))
	if !isScript {
		return "", nil
	}
	end := bytes.IndexAny(line, "\n\x00")
	if end >= 0 {
		line = line[:end]
	}
	interpreter = strings.Trim(string(line), " \t")
	at := strings.IndexAny(interpreter, " \t")
	if at >= 0 {
		return interpreter[:at], []string{strings.TrimLeft(interpreter[at:], " \t")}
	}
	return interpreter, nil
}

// loadedBy returns which word is the program that the dynamic loader will run, if
// that is what the names mean, and otherwise -1.
func loadedBy(names, words []string) int {
	isLoader := func(name string) bool {
		name = path.Base(name)
		return name == "ld.so" || strings.HasPrefix(name, "ld-") && strings.Contains(name, ".so")
	}
	if !slices.ContainsFunc(names, isLoader) {
		return -1
	}
	for at := 0; at < len(words); at++ {
		switch words[at] {
		case "--list", "--verify": // ldd runs nothing
			return -1
		case "--inhibit-cache", "--":
		default:
			if !strings.HasPrefix(words[at], "--") {
				return at
			}
			at++ // the option's value
		}
	}
	return -1
}
