package confine

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrGone means that the caller no longer waits: it has died, or a signal has
// interrupted its call, which may then come again as a new request.
var ErrGone = errors.New("the caller no longer waits")

// notification and response are the kernel's seccomp_notif and seccomp_notif_resp.
type (
	notification struct {
		id           uint64
		thread, _    uint32
		number, arch uint32
		_            uint64
		args         [6]uint64
	}
	response struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}
)

// A Request is a system call that waits for its answer. It is good until its handler returns.
type Request struct {
	Syscall int
	Args    [6]uint64
	// Thread is the caller's thread id. What was learnt through it, as from /proc,
	// is about the caller only if Valid holds afterwards.
	Thread int

	listener *listener
	id       uint64
	wordSize int
	page     *page // the memory at pageAt that was read last
	pageAt   uint64
	answered bool
	release  context.CancelFunc

	mu       sync.Mutex
	finished bool
}

func (l *listener) newRequest(n notification) *Request {
	r := &Request{Syscall: int(n.number), Args: n.args, Thread: int(n.thread), listener: l, id: n.id, wordSize: 8}
	for _, call := range foreignStarts {
		if call.arch == n.arch && call.number == n.number {
			r.Syscall, r.wordSize = call.native, 4
			for i := range r.Args {
				r.Args[i] = uint64(uint32(r.Args[i]))
			}
		}
	}
	return r
}

// Valid reports whether the caller still waits.
func (r *Request) Valid() bool {
	id := r.id
	_, err := r.listener.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&id))
	return err == nil
}

// Hold lets other calls be handled while this one waits. Call it once, before
// anything slow. The context ends with the server, or soon after the caller is gone.
func (r *Request) Hold() context.Context {
	r.listener.relieve(r)
	ctx, cancel := context.WithCancel(r.listener.ctx)
	r.release = cancel
	r.listener.receivers.Go(func() {
		defer cancel()
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(100 * time.Millisecond): // the kernel gives no notice
			}
			if !r.Valid() {
				return
			}
		}
	})
	return ctx
}

// Continue lets the kernel make the call. The kernel reads the caller's memory
// anew, so this does not bind a caller that changes it from another thread.
// Like the other answers, it returns [ErrGone] if it came too late.
func (r *Request) Continue() error {
	return r.answer(response{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

// Return makes the call succeed with value, without being made.
func (r *Request) Return(value int64) error { return r.answer(response{value: value}) }

// Fail makes the call fail with errno.
func (r *Request) Fail(errno syscall.Errno) error { return r.answer(response{errno: -int32(errno)}) }

func (r *Request) answer(with response) error {
	with.id, r.answered = r.id, true
	_, err := r.listener.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&with))
	if errors.Is(err, unix.ENOENT) {
		return ErrGone
	}
	return err
}

func (r *Request) finish() {
	if !r.answered {
		_ = r.Fail(unix.EPERM) // or it is gone
	}
	if r.page != nil {
		pages.Put(r.page)
	}
	if r.release != nil {
		r.release()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
}

// Read fills into from the caller's memory. The error is EFAULT for a bad address,
// and EPERM for a caller that we may not inspect. Check Valid before acting on it.
func (r *Request) Read(address uint64, into []byte) error {
	if len(into) == 0 {
		return nil
	}
	local := []unix.Iovec{{Base: &into[0], Len: uint64(len(into))}}
	n, err := unix.ProcessVMReadv(r.Thread, local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(into)}}, 0)
	if err == nil && n < len(into) {
		return unix.EFAULT
	}
	return err
}

const pageSize, noPage = 4096, 1

type page [pageSize]byte

var pages = sync.Pool{New: func() any { return new(page) }}

// rest returns the caller's memory from address to the end of its page, past which nothing need be mapped.
func (r *Request) rest(address uint64) ([]byte, error) {
	at := address &^ (pageSize - 1)
	if r.page == nil {
		r.page, r.pageAt = pages.Get().(*page), noPage
	}
	if r.pageAt != at {
		r.pageAt = noPage
		if err := r.Read(at, r.page[:]); err != nil {
			return nil, err
		}
		r.pageAt = at
	}
	return r.page[address-at:], nil
}

// String reads a C string as Read does. If it has more than limit bytes, the error is ENAMETOOLONG.
func (r *Request) String(address uint64, limit int) (string, error) {
	var text []byte
	for {
		rest, err := r.rest(address + uint64(len(text)))
		if err != nil {
			return "", err
		}
		part, _, ended := bytes.Cut(rest, []byte{0})
		text = append(text, part...)
		if len(text) > limit {
			return "", unix.ENAMETOOLONG
		} else if ended {
			return string(text), nil
		}
	}
}

// Strings reads a list of C strings that ends with a null pointer, as the arguments
// of execve do. The error is E2BIG if no kernel would take so many.
func (r *Request) Strings(address uint64) ([]string, error) {
	const longest, total = 128 << 10, 6 << 20
	left := total
	var pointers []uint64
	for ; address != 0; address += uint64(r.wordSize) {
		var word [8]byte
		rest, err := r.rest(address)
		if err == nil && copy(word[:r.wordSize], rest) < r.wordSize {
			err = r.Read(address, word[:r.wordSize])
		}
		if err != nil {
			return nil, err
		}
		if word == [8]byte{} {
			break
		}
		pointers, left = append(pointers, binary.LittleEndian.Uint64(word[:])), left-len(word)
		if left < 0 {
			return nil, unix.E2BIG
		}
	}
	list := make([]string, len(pointers))
	for i, pointer := range pointers {
		text, err := r.String(pointer, min(longest, left))
		if errors.Is(err, unix.ENAMETOOLONG) {
			return nil, unix.E2BIG
		} else if err != nil {
			return nil, err
		}
		list[i], left = text, left-len(text)
	}
	return list, nil
}

// Tell writes a line to the caller's standard error, since an errno says little.
// It waits a second at most for a pipe that is full.
func (r *Request) Tell(line string) error {
	fd, err := r.Descriptor(2)
	if err != nil {
		return err
	}
	// A write that waited would keep a thread, and the pipe open, for as long as nobody reads.
	deadline := time.Now().Add(time.Second)
	for ready := 0; ready <= 0; {
		left := time.Until(deadline)
		if left <= 0 {
			unix.Close(fd)
			return os.ErrDeadlineExceeded
		}
		ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, int(left.Milliseconds())+1)
	}
	written := make(chan error, 1)
	go func() { // another writer may take the room first
		defer unix.Close(fd)
		written <- AsJob(nil, func() error { // the caller chose the file
			_, err := unix.Write(fd, []byte(line+"\n"))
			return err
		})
	}()
	select {
	case err = <-written:
		return err
	case <-time.After(time.Until(deadline)):
		return os.ErrDeadlineExceeded
	}
}

// Process returns the id of the caller's process.
func (r *Request) Process() (int, error) {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(r.Thread) + "/status")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "\nTgid:\t")
	pid, _, _ := strings.Cut(rest, "\n")
	return strconv.Atoi(pid)
}

// Descriptor returns a copy of one of the caller's descriptors, which shares its
// open file. Close it. The error is EBADF if the caller has no such descriptor.
func (r *Request) Descriptor(fd int) (int, error) {
	const ofThread = unix.O_EXCL // PIDFD_THREAD, from Linux 6.9
	pidfd, err := unix.PidfdOpen(r.Thread, ofThread)
	if errors.Is(err, unix.EINVAL) {
		var pid int
		pid, err = r.Process()
		if err == nil {
			pidfd, err = unix.PidfdOpen(pid, 0)
		}
	}
	if err != nil {
		return -1, fmt.Errorf("open thread %d: %w", r.Thread, err)
	}
	defer unix.Close(pidfd)
	if !r.Valid() {
		return -1, ErrGone
	}
	return unix.PidfdGetfd(pidfd, fd, 0)
}
