package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// leastABI is the first version of Landlock that scopes signals. It came in Linux 6.12.
const leastABI = 6

// Landlock's rights. Listing a folder is left free: otherwise no folder above a hidden one could be listed.
const (
	readRights = unix.LANDLOCK_ACCESS_FS_READ_FILE
	// fileRights are the rights to write that a single file can have.
	fileRights  = unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	writeRights = fileRights | unix.LANDLOCK_ACCESS_FS_REFER |
		unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE |
		unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SYM |
		unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_MAKE_FIFO
	deviceRights = unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK
)

// Available returns the version of Landlock that this kernel has, and an error
// that names what is missing if it cannot confine a tree.
//
// DEADBOLT_LANDLOCK_ABI lowers the version, so that tests can play an older kernel.
func Available() (abi int, err error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	switch errno {
	case 0:
	case unix.EOPNOTSUPP:
		return 0, errors.New("this kernel has Landlock switched off: add landlock to its lsm= boot parameter")
	default:
		return 0, fmt.Errorf("this kernel has no Landlock, or a container's seccomp profile withholds it (%w)", errno)
	}
	abi = int(version)
	limit, err := strconv.Atoi(os.Getenv("DEADBOLT_LANDLOCK_ABI"))
	if err == nil {
		abi = min(abi, limit)
	}
	if abi < leastABI {
		return abi, fmt.Errorf("this kernel's Landlock has ABI %d, which lets a job signal any process of its user: "+
			"ABI %d came in Linux 6.12", abi, leastABI)
	}
	action := uint32(Notify)
	_, _, errno = unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_GET_ACTION_AVAIL, 0, uintptr(unsafe.Pointer(&action)))
	if errno != 0 {
		return abi, fmt.Errorf("this kernel has no seccomp notification (%w)", errno)
	}
	return abi, nil
}

// Enter confines the calling thread, which must be locked and go on to execute the
// command. It returns filter with the rules that must be installed as well.
func (s *Spec) Enter(filter Filter) (Filter, error) {
	err := dropCapabilities()
	if err != nil {
		return filter, fmt.Errorf("give up capabilities: %w", err)
	}
	err = s.restrict()
	if err != nil {
		return filter, fmt.Errorf("confine with Landlock: %w", err)
	}
	filter.Rules, filter.Newest = append(barredCalls(), filter.Rules...), newestCall
	return filter, nil
}

func (s *Spec) restrict() error {
	handled := unix.LandlockRulesetAttr{
		Handled_access_fs: readRights | writeRights | deviceRights,
		Scoped:            unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET,
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&handled)), unsafe.Sizeof(handled), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(fd))
	rules := ruleset{s, fd}
	err := rules.grantStreams()
	if !s.isPlace("/") {
		err = errors.Join(err, rules.grant("/", Readable))
	}
	for _, place := range s.Places {
		for access := Readable; access <= place.Access; access++ {
			err = errors.Join(err, rules.grant(place.Path, access))
		}
	}
	if err != nil {
		return err
	}
	_, _, errno = unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0)
	if errno == unix.E2BIG {
		return errors.New("it allows at most 16 confinements, one inside another")
	} else if errno != 0 {
		return errno
	}
	return nil
}

// isPlace reports whether path is one of the places, and not merely inside one.
func (s *Spec) isPlace(path string) bool {
	return slices.ContainsFunc(s.Places, func(p Place) bool {
		return p.Path == path || p.Prefix && p.Covers(path) && filepath.Dir(path) == filepath.Dir(p.Path)
	})
}

type ruleset struct {
	*Spec
	fd uintptr
}

// grant gives one kind of access to path, or to its entries if a place inside has less.
func (r ruleset) grant(path string, access Access) error {
	_, split := r.Splits(path, access)
	if !split {
		return r.grantWhole(path, access)
	}
	entries, err := os.ReadDir(path)
	if outOfReach(err) {
		return nil
	}
	for _, entry := range entries {
		inside := filepath.Join(path, entry.Name())
		if entry.Type() != fs.ModeSymlink && !r.isPlace(inside) {
			err = errors.Join(err, r.grant(inside, access))
		}
	}
	return err
}

func (r ruleset) grantWhole(path string, access Access) error {
	// An earlier attempt of the job may have put a link in the way.
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if outOfReach(err) {
		return nil
	} else if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	if access == Readable {
		return r.add(fd, readRights)
	}
	err = r.add(fd, writeRights)
	if errors.Is(err, unix.EINVAL) { // it is no folder
		return r.add(fd, fileRights)
	}
	return err
}

// outOfReach reports whether err means that the job could not use the file anyway.
func outOfReach(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP, unix.ENOTCONN, unix.ESTALE}, errno)
}

// grantStreams lets the job open its standard streams again, as "> /dev/stderr" does.
func (r ruleset) grantStreams() (err error) {
	for fd := range 3 {
		var info unix.Stat_t
		flags, flagsErr := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		if flagsErr != nil || unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT == unix.S_IFDIR {
			continue
		}
		switch flags & unix.O_ACCMODE {
		case unix.O_RDONLY:
			err = errors.Join(err, r.add(fd, readRights))
		case unix.O_WRONLY:
			err = errors.Join(err, r.add(fd, fileRights))
		case unix.O_RDWR:
			err = errors.Join(err, r.add(fd, readRights|fileRights))
		}
	}
	return err
}

func (r ruleset) add(fd int, rights uint64) error {
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights, Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, r.fd, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno == 0 || errno == unix.EBADFD { // a pipe or the like, which Landlock leaves alone
		return nil
	}
	return errno
}
