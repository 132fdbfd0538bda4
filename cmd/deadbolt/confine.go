package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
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
	if advice := r.Advice(); advice != nil {
		fmt.Fprintln(notices, "deadbolt:", strings.Join(advice, "\n"))
	}
}
