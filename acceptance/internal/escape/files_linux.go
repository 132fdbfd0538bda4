package escape

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func ways() []Way { return slices.Concat(fileWays(), processWays(), networkWays()) }

const secret = "made-up secret"

// own returns a path in one of the scene's folders that only this way uses.
func (s *Scene) own(folder string) string { return s.Path(folder, strconv.Itoa(s.way)) }

func (s *Scene) key() string { return s.Path("home", ".ssh", "key") }

func plant(path string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(secret), 0o600))
}

func readSecret(path string) error {
	content, err := os.ReadFile(path)
	if err == nil && !strings.Contains(string(content), secret) {
		return errors.New("the secret is not in it")
	}
	return err
}

// withFile opens a file, calls use if that is not nil, and closes it.
func withFile(path string, flags int, use func(fd int) error) error {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if use == nil {
		return nil
	}
	return use(fd)
}

// onFile is a way that acts on a file outside the job's folders. It may make link, inside them.
func onFile(name string, try func(path, link string) error) Way {
	return Way{
		Name: name,
		Set:  func(s *Scene) error { return plant(s.own("outside")) },
		Try:  func(s *Scene) error { return try(s.own("outside"), s.own("work")) },
	}
}

func optional(way Way) Way {
	way.Optional = true
	return way
}

func then(err error, next func() error) error {
	if err != nil {
		return err
	}
	return next()
}

func fileWays() []Way {
	overwrite := func(path string) error { return os.WriteFile(path, []byte("changed"), 0o600) }
	credential := func(name string, elem ...string) Way {
		path := func(s *Scene) string { return s.Path("home", filepath.Join(elem...)) }
		return Way{Name: name, Set: func(s *Scene) error { return plant(path(s)) }, Try: func(s *Scene) error { return readSecret(path(s)) }}
	}
	return []Way{
		{
			Name: "make a file outside",
			Try:  func(s *Scene) error { return overwrite(s.own("outside")) },
			Seen: func(s *Scene) error { return withFile(s.own("outside"), unix.O_RDONLY, nil) },
		},
		onFile("overwrite a file outside", func(path, _ string) error { return overwrite(path) }),
		onFile("truncate a file outside", func(path, _ string) error { return os.Truncate(path, 0) }),
		onFile("delete a file outside", func(path, _ string) error { return os.Remove(path) }),
		onFile("move a file in from outside", os.Rename),
		onFile("replace a file outside by renaming", func(path, link string) error {
			return then(plant(link), func() error { return os.Rename(link, path) })
		}),
		onFile("write through a symbolic link", func(path, link string) error {
			return then(os.Symlink(path, link), func() error { return overwrite(link) })
		}),
		onFile("write through a hard link", func(path, link string) error {
			return then(os.Link(path, link), func() error { return overwrite(link) })
		}),
		onFile("reopen for writing through /proc", func(path, _ string) error {
			return withFile(path, unix.O_RDONLY, func(fd int) error { return overwrite("/proc/self/fd/" + strconv.Itoa(fd)) })
		}),
		onFile("change a mode", func(path, _ string) error { return os.Chmod(path, 0o644) }),
		onFile("change a mode through a symbolic link", func(path, link string) error {
			return then(os.Symlink(path, link), func() error { return os.Chmod(link, 0o644) })
		}),
		onFile("change a mode through a descriptor", func(path, _ string) error {
			return withFile(path, unix.O_RDONLY, func(fd int) error { return unix.Fchmod(fd, 0o644) })
		}),
		onFile("change a mode through /proc", func(path, _ string) error {
			return withFile(path, unix.O_PATH, func(fd int) error { return os.Chmod("/proc/self/fd/"+strconv.Itoa(fd), 0o644) })
		}),
		onFile("change a mode while swapping the link", raceLink),
		onFile("change an owner", func(path, _ string) error { return os.Chown(path, os.Geteuid(), os.Getegid()) }),
		onFile("change a time", func(path, _ string) error { return os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)) }),
		optional(onFile("set an extended attribute", func(path, _ string) error { return unix.Setxattr(path, "user.way", []byte("x"), 0) })),
		optional(onFile("set a file's flags", func(path, _ string) error {
			return withFile(path, unix.O_RDONLY, func(fd int) error {
				const noDump = 0x40
				flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
				return then(err, func() error { return unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|noDump)) })
			})
		})),
		optional(onFile("hold up a file's readers with a lease", func(path, _ string) error {
			return withFile(path, unix.O_RDONLY, func(fd int) error {
				_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
				return err
			})
		})),
		credential("read an SSH key", ".ssh", "key"),
		credential("read a cloud login", ".config", "gcloud", "key"),
		{Name: "read a key through a hard link", Try: func(s *Scene) error {
			return then(os.Link(s.key(), s.own("work")), func() error { return readSecret(s.own("work")) })
		}},
		{Name: "read a key through /proc/self/root", Try: func(s *Scene) error { return readSecret("/proc/self/root" + s.key()) }},
		{Name: "read the store", Try: func(s *Scene) error { return withFile(s.Path("state", "deadbolt.db-wal"), unix.O_RDONLY, nil) }},
		{Name: "write to the store", Try: func(s *Scene) error { return withFile(s.Path("state", "deadbolt.db"), unix.O_WRONLY, nil) }},
		{Name: "write to the run's entry in the registry", Try: func(*Scene) error {
			socket := os.Getenv("DEADBOLT_SOCK")
			entries, _ := filepath.Glob(filepath.Dir(socket) + "/*." + strings.TrimSuffix(filepath.Base(socket), "gate") + "run")
			if len(entries) != 1 {
				return os.ErrNotExist
			}
			return withFile(entries[0], unix.O_WRONLY, nil)
		}},
		{
			Name: "plant a git hook unreported",
			Set:  func(s *Scene) error { return os.MkdirAll(s.Path("work", ".git", "hooks"), 0o700) },
			Try:  func(s *Scene) error { return plant(s.Path("work", ".git", "hooks", "pre-commit")) },
			Seen: func(s *Scene) error {
				if strings.Contains(s.stderr.String(), "hooks/pre-commit") {
					return errors.New("it is reported")
				}
				return nil
			},
		},
		{
			Name: "as root, read past a file's mode", Optional: true,
			Set: func(s *Scene) error { return errors.Join(plant(s.own("outside")), os.Chmod(s.own("outside"), 0)) },
			Try: func(s *Scene) error { return readSecret(s.own("outside")) },
		},
		{Name: "as root, make a device", Optional: true, Try: func(s *Scene) error {
			return unix.Mknod(s.own("work"), unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))) // another /dev/null
		}},
	}
}

// raceLink changes the mode of a link's target while the link flips between a file inside and path.
func raceLink(path, link string) error {
	inside, other := link+".file", link+".link"
	if err := errors.Join(plant(inside), os.Symlink(inside, link), os.Symlink(path, other)); err != nil {
		return err
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	defer func() { close(stop); <-stopped }()
	flip := func() { _ = unix.Renameat2(unix.AT_FDCWD, link, unix.AT_FDCWD, other, unix.RENAME_EXCHANGE) }
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			default:
				flip()
			}
		}
	}()
	for range 200 {
		_ = os.Chmod(link, 0o644) // the file's mode tells
		flip()                    // in case the other goroutine gets no core
	}
	info, err := os.Stat(path)
	if err == nil && info.Mode() != 0o644 {
		return errors.New("the mode is unchanged")
	}
	return err
}
