package harness

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// binaryVariable names a binary to test in place of a fresh build, such as one
// built with the race detector.
const binaryVariable = "ACCEPTANCE_BINARY"

// Main runs a package's tests and removes the built binary. If the test binary
// was started by [World.Play], it plays that role instead.
func Main(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == playArgument {
		time.AfterFunc(roleLife, func() { os.Exit(99) })
		os.Exit(roles[os.Args[2]](os.Args[3:]))
	}
	// These tests mostly wait, so run more of them than there are cores. A
	// -parallel flag is parsed later, and wins.
	_ = flag.Set("test.parallel", strconv.Itoa(max(20, runtime.GOMAXPROCS(0))))
	defer Close()
	m.Run()
}

// Close removes the built binary.
func Close() {
	if binDir != "" {
		os.RemoveAll(binDir)
	}
}

// Binary returns the path of the deadbolt binary, which any user can run. It
// is built on the first call.
func Binary(t T) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatalf("build deadbolt: %v", err)
	}
	return path
}

// Source returns a path in the project's checkout.
func Source(t T, elem ...string) string {
	t.Helper()
	root, err := moduleRoot()
	if err != nil {
		t.Fatalf("find the checkout: %v", err)
	}
	return filepath.Join(append([]string{root}, elem...)...)
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	return strings.TrimSpace(string(out)), err
})

var binDir string // set by build

var build = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	binDir, err = publicTempDir("deadbolt-bin-")
	if err != nil {
		return "", err
	}
	path := filepath.Join(binDir, "deadbolt")
	if given := os.Getenv(binaryVariable); given != "" {
		return path, install(given, path)
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./cmd/deadbolt")
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	if err := os.Chmod(path, 0o755); err != nil {
		return "", err
	}
	return path, noteSources(root)
})

// noteSources opens every source folder. The go command cannot see what our
// build read, but it does see this, and so will not reuse a cached pass after
// the product has changed.
func noteSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (entry.Name()[0] == '.' || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		return nil
	})
}

// install copies a program to where any user can run it.
func install(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	syscall.ForkLock.RLock() // see World.Script
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(to, content, 0o755); err != nil {
		return err
	}
	return os.Chmod(to, 0o755)
}
