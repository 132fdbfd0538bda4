package registry

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// An Entry describes one supervised tree. It exists from before the tree starts
// until the tree is known to be gone and that is recorded.
type Entry struct {
	Store  string            `json:"store"` // the store's key
	Run    string            `json:"run"`
	Name   string            `json:"name,omitzero"`
	Host   string            `json:"host"`
	Labels map[string]string `json:"labels,omitempty"`
	// Shared is set if other hosts use the store too.
	Shared bool `json:"shared,omitzero"`
	// Ancestors are the runs above Run.
	Ancestors []string `json:"ancestors,omitempty"`
	// Attached is set if the supervisor only follows Run, and does not own it.
	Attached bool `json:"attached,omitzero"`
	// Lent is set if the sockets are in the folder for other users.
	Lent bool `json:"lent,omitzero"`
	// OnStop is set if the run has a command to run after its stop.
	OnStop bool               `json:"on_stop,omitzero"`
	Grace  int64              `json:"grace_ms"`
	Guard  procgroup.Identity `json:"guard"`
	// Supervisor also names the entry and the sockets.
	Supervisor procgroup.Identity `json:"supervisor"`
	// Within are the processes above the supervisor, if it is inside a run.
	Within []procgroup.Identity `json:"within,omitempty"`
	Tree   procgroup.Handle     `json:"tree,omitzero"`
	// Limits and Progress are for operators, and only the store's copy has the latest Progress.
	Limits   outcome.Limits   `json:"limits,omitzero"`
	Progress outcome.Progress `json:"progress,omitzero"`
	// Outcome is the report of a tree that is gone, kept here until the store
	// can take it.
	Outcome jsontext.Value `json:"outcome,omitzero"`

	published bool // it was read from this host's registry, not from a store
}

// Host returns this host's name.
var Host = sync.OnceValue(func() string {
	name, _ := os.Hostname()
	return cmp.Or(os.Getenv("DEADBOLT_HOST"), name, "localhost")
})

// Inside reports whether e's processes are part of outer's tree.
func (e Entry) Inside(outer Entry) bool { return slices.Contains(e.Within, outer.Supervisor) }

// Lost reports whether both of e's deadbolt processes have died.
func (e Entry) Lost() bool {
	return !e.Foreign() && !e.Supervisor.Alive() && !e.Guard.Alive()
}

// Rebooted reports whether the host has restarted since e was made, which no
// process survives. A shared store cannot show that: two hosts may have one name.
func (e Entry) Rebooted() bool {
	me, err := procgroup.Self()
	return err == nil && e.Supervisor.Boot != me.Boot && (e.published || !e.Shared)
}

// Foreign reports whether e's processes are on another host, or in a PID
// namespace that this process cannot see into. Their identities mean nothing here.
func (e Entry) Foreign() bool { return e.Elsewhere() || !e.Supervisor.Visible() && !e.Rebooted() }

// Elsewhere reports whether e belongs to another host. A laptop's name changes with its
// network, so an entry of this boot in this registry is local under any name.
func (e Entry) Elsewhere() bool {
	if !e.Shared || e.Host == Host() {
		return false
	}
	me, _ := procgroup.Self() // if that fails, no boot is ours
	return e.Supervisor.Boot != me.Boot || !e.published && !exists(e.path())
}

// Encode returns e as JSON.
func (e Entry) Encode() ([]byte, error) { return json.Marshal(e, jsontext.AllowInvalidUTF8(true)) }

// Decode reads what Encode wrote.
func Decode(data []byte) (e Entry, err error) {
	err = json.Unmarshal(data, &e)
	return e, err
}

const entrySuffix = ".run"

func (e Entry) path() string {
	return filepath.Join(private().path, e.Store+"."+e.Supervisor.String()+entrySuffix)
}

// GracePeriod returns how long the tree has between SIGTERM and SIGKILL.
func (e Entry) GracePeriod() time.Duration { return time.Duration(e.Grace) * time.Millisecond }

// Save writes e's file. It writes over the last form, which needs no free space
// where a rename would. The entry ends at the first newline.
func (e Entry) Save() error {
	line, err := e.Encode()
	if err := cmp.Or(err, private().make()); err != nil {
		return err
	}
	file, err := os.OpenFile(e.path(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(line, '\n'))
	return errors.Join(err, file.Close())
}

// Reload returns the latest form of e, and whether it is there with no outcome.
// That an entry is gone says nothing of its tree: anything may have removed it.
func (e Entry) Reload() (latest Entry, open bool) {
	if e.Elsewhere() {
		return e, false
	}
	latest, err := read(e.path())
	if err != nil {
		return e, !errors.Is(err, fs.ErrNotExist)
	}
	return latest, latest.Outcome == nil
}

// Restore is for a guard that takes over. If e's files have been removed, it makes
// those by which a kill finds the tree, and the tree's processes their run.
func (e Entry) Restore() {
	if !exists(e.path()) && e.Save() == nil {
		_ = e.linkGuard() // their cgroup or environment may do as well
	}
}

// Remove withdraws e and its sockets.
func (e Entry) Remove() {
	_ = syscall.Unlink(e.path()) // another process may have been first
	e.removeSockets()
}

// Close withdraws e's sockets, and leaves report for a later process to record.
func (e Entry) Close(report []byte) {
	e.Outcome, e.Tree.Seen = report, nil
	if e.Save() != nil {
		_ = syscall.Unlink(e.path()) // the run then shows as lost, which claims no proof
	}
	e.removeSockets()
}

// Keep leaves e open for a later kill, which could not otherwise find the
// survivors: they are about to lose their keepers.
func (e Entry) Keep(survivors []procgroup.Identity) {
	e, _ = e.Reload()
	e.Tree.Seen = survivors
	_ = e.Save() // the report names them in any case
}

func (e Entry) removeSockets() {
	for _, path := range []string{e.guardLink(), e.GateSocket(), e.ControlSocket()} {
		_ = syscall.Unlink(path) // not every entry has them all
	}
}

// List returns this host's entries for the store with that key: the open ones,
// and those that hold an outcome. With an error, it returns those that it could read.
func List(store string) (open, closed []Entry, err error) {
	return list(store, func(int) bool { return true })
}

// Unsupervised returns the open entries whose supervisors' PIDs are free. It
// does not read the others, so every run of a host can afford to ask at once.
func Unsupervised(store string) []Entry {
	open, _, _ := list(store, isFree) // any that is missed shows as lost
	return open
}

func isFree(pid int) bool {
	_, err := syscall.Getpgid(pid)
	return err != nil
}

func list(store string, wanted func(supervisor int) bool) (open, closed []Entry, err error) {
	f := private()
	if err := f.check(); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	dir, err := os.Open(f.path)
	if err != nil {
		return nil, nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	for _, name := range names {
		supervisor, ours := strings.CutPrefix(name, store+".")
		digits, _, _ := strings.Cut(supervisor, "-")
		pid, _ := strconv.Atoi(digits)
		if !ours || !strings.HasSuffix(name, entrySuffix) || !wanted(pid) {
			continue
		}
		path := filepath.Join(f.path, name)
		e, readErr := read(path)
		switch {
		case errors.Is(readErr, fs.ErrNotExist) || readErr == nil && e.Elsewhere():
		case readErr != nil:
			// If its supervisor is gone, the store shows the run as lost.
			if !isFree(pid) {
				err = errors.Join(err, fmt.Errorf("the record of a tree cannot be read: %s: %w", path, readErr))
			}
		case e.Outcome != nil:
			closed = append(closed, e)
		default:
			open = append(open, e)
		}
	}
	return open, closed, err
}

func read(path string) (e Entry, err error) {
	for range 3 { // a read that overlaps an update may be torn
		data, readErr := os.ReadFile(path)
		if readErr != nil {
			return Entry{}, readErr
		}
		if len(data) == 0 { // it is being made, and its tree has not started
			return Entry{}, fs.ErrNotExist
		}
		line, _, _ := bytes.Cut(data, []byte("\n"))
		e, err = Decode(line)
		if err == nil {
			e.published = true
			break
		}
		time.Sleep(time.Millisecond)
	}
	return e, err
}
