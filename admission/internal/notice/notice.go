// Package notice lets one process wake others that wait for a change.
//
// Each watcher reads a FIFO in one folder, named after its topic. Unlike a
// socket's, a FIFO's path may be of any length, and unlike inotify instances
// there may be any number of them. One that nobody reads cannot be opened for
// writing, which is how those of dead processes are found.
package notice

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// Board is one process's access to a folder of watchers.
type Board struct {
	dir      string
	mu       sync.Mutex // orders Watch with Close
	closed   context.Context
	close    context.CancelFunc
	watchers sync.WaitGroup
}

// New returns the board in dir, which the first watcher makes.
func New(dir string) *Board {
	b := &Board{dir: dir}
	b.closed, b.close = context.WithCancel(context.Background())
	return b
}

// Close ends this board's watches, and waits until their FIFOs are gone.
func (b *Board) Close() {
	b.mu.Lock()
	b.close()
	b.mu.Unlock()
	b.watchers.Wait()
}

// Watch returns a channel that receives after each Post of topic, or after
// every Post if topic is "".
func (b *Board) Watch(ctx context.Context, topic string) (<-chan struct{}, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed.Err() != nil {
		return nil, errors.New("the gate is closed")
	}
	fifo, err := b.listen(topic)
	if err != nil {
		return nil, fmt.Errorf("cannot watch for changes in %s: %w", b.dir, err)
	}
	end := sync.OnceFunc(func() {
		_ = unix.Unlink(fifo.Name())
		fifo.Close()
	})
	stopOnCancel, stopOnClose := context.AfterFunc(ctx, end), context.AfterFunc(b.closed, end)
	notices := make(chan struct{}, 1)
	b.watchers.Go(func() {
		defer end()
		defer stopOnCancel()
		defer stopOnClose()
		for buf := make([]byte, 256); ; {
			if _, err := fifo.Read(buf); err != nil {
				return
			}
			select {
			case notices <- struct{}{}:
			default:
			}
		}
	})
	return notices, nil
}

func (b *Board) listen(topic string) (*os.File, error) {
	if err := os.Mkdir(b.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	// It gets its real name once it is open, or a Post could take it for dead.
	unique := rand.Text()
	early, path := filepath.Join(b.dir, "new."+unique), filepath.Join(b.dir, text.ShortHash(topic)+"."+unique)
	if err := unix.Mkfifo(early, 0o600); err != nil {
		return nil, err
	}
	// Being a writer too, the reader never sees an end of file.
	fd, err := unix.Open(early, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Rename(early, path)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		unix.Close(fd)
	}
	_ = unix.Unlink(early)
	return nil, err
}

// Post wakes the watchers of the topics. It never blocks, and reports no
// failure: watchers also look for themselves now and then.
func (b *Board) Post(topics []string) {
	fd, err := unix.Open(b.dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	dir := os.NewFile(uintptr(fd), b.dir)
	defer dir.Close()
	entries, _ := dir.ReadDir(-1)
	if len(entries) == 0 {
		return
	}
	wanted := map[string]bool{text.ShortHash(""): true}
	for _, topic := range topics {
		wanted[text.ShortHash(topic)] = true
	}
	for _, entry := range entries {
		if prefix, _, _ := strings.Cut(entry.Name(), "."); !wanted[prefix] || entry.Type() != fs.ModeNamedPipe {
			continue
		}
		probe, err := unix.Openat(fd, entry.Name(), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if errors.Is(err, unix.ENXIO) {
			_ = unix.Unlinkat(fd, entry.Name(), 0)
		}
		if err != nil {
			continue
		}
		// A write to a FIFO whose reader has just left would raise SIGPIPE,
		// which a supervisor may be relaying. Being a reader prevents that.
		if both, err := unix.Openat(fd, entry.Name(), unix.O_RDWR|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
			_, _ = unix.Write(both, []byte{0}) // a full FIFO has notices enough
			unix.Close(both)
		}
		unix.Close(probe)
	}
}
