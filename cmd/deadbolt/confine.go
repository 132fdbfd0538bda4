package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// addConfineFlags is addRunFlags for --confine and the flags that adjust it.
func addConfineFlags(fs *pflag.FlagSet, cfg *supervisor.Config) (finish func()) {
	fs.BoolVar(&cfg.Confine, "confine", false, "keep the command from other files, processes and sockets, and from the store (Linux 6.12)")
	write := option.Add(fs, option.Paths, "write", "with --confine, also let it write to this `path`; may be repeated", nil)
	read := option.Add(fs, option.Paths, "read", "with --confine, let it read this hidden `path`; may be repeated", nil)
	hide := option.Add(fs, option.Paths, "hide", "with --confine, also keep it from reading this `path`; may be repeated", nil)
	fs.BoolVar(&cfg.ReadOnly, "read-only", false, "with --confine, keep it from writing to its working folder")
	return func() { cfg.Write, cfg.Read, cfg.Hide = write.Given, read.Given, hide.Given }
}

// replaceableLink returns a link on the way to path that this user could have made, or "".
func replaceableLink(path string) string {
	names := strings.Split(path, "/")
	for i := range names {
		link := strings.Join(names[:i+1], "/")
		_, err := os.Readlink(link)
		if folder := filepath.Dir(link); err == nil && folder != "/" && unix.Access(folder, unix.W_OK) == nil {
			return link
		}
	}
	return ""
}

// printConfinement warns of changed files, and says what a job that failed was allowed.
func printConfinement(stderr, notices io.Writer, r supervisor.Report) {
	if len(r.Changed) > 0 {
		fmt.Fprintf(stderr, "deadbolt: run %s: %s\n", r.ID, r.Warning())
	}
	if r.Confinement == nil || r.Reason != outcome.Completed || r.ExitCode == 0 || r.FailedOn != "" {
		return
	}
	home, _ := os.UserHomeDir() // without one, paths are shown whole
	list := func(paths []string) string {
		paths = slices.Sorted(slices.Values(paths))
		for i, path := range paths {
			if rest, ok := strings.CutPrefix(path, home+"/"); ok && home != "" {
				paths[i] = "~/" + rest
			}
		}
		return admission.Printable(strings.Join(paths, " "))
	}
	fmt.Fprintf(notices, "deadbolt: the job was confined. If it was denied something:\n"+
		"  --write PATH adds a file, folder, device or socket to: %s\n"+
		"  --read PATH opens one of these: %s\n", list(r.Confinement.Writable), list(r.Confinement.Hidden))
}
