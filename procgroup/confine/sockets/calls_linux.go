package sockets

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

const (
	// maxSend is how much one call sends. A stream's caller gets a short count, and sends the rest.
	maxSend    = 1 << 20
	maxControl = 128 << 10
	maxVector  = 1024 // the kernel's UIO_MAXIOV
	// errRestart is the kernel's ERESTARTSYS. On its way to a thread with a signal
	// pending, it becomes EINTR or a new start of the call, as that signal's handler asks.
	errRestart = unix.Errno(512)
)

var native = binary.NativeEndian

// A messageHeader is the kernel's msghdr, whose pointers are the caller's.
type messageHeader struct {
	Name                 uint64
	NameSize, _          int32
	Pieces, PieceCount   uint64
	Control, ControlSize uint64
	_                    uint64
}

// A piece is an iovec.
type piece struct{ At, Size uint64 }

func (c *call) connect() (int, error) {
	address, err := c.readAddress(c.Args[1], int32(c.Args[2]))
	if err != nil {
		return 0, err
	}
	if len(address) < 2 {
		return 0, unix.EINVAL
	}
	to := destination{address: address}
	if native.Uint16(address) != unix.AF_UNSPEC { // which dissolves a connection
		to, err = c.judge(address)
	}
	if err != nil {
		return 0, err
	}
	connect := func() error {
		// Only a stream waits, and no flag of the call itself prevents that.
		if c.kind != unix.SOCK_DGRAM && c.flags&unix.O_NONBLOCK == 0 {
			_, _ = unix.FcntlInt(uintptr(c.fd), unix.F_SETFL, c.flags|unix.O_NONBLOCK) // cannot fail on a socket
			defer unix.FcntlInt(uintptr(c.fd), unix.F_SETFL, c.flags)                  //nolint:errcheck // likewise
		}
		_, err := c.perform(func() (uintptr, uintptr, unix.Errno) {
			return unix.Syscall(unix.SYS_CONNECT, uintptr(c.fd), uintptr(unsafe.Pointer(&to.address[0])), uintptr(len(to.address)))
		})
		return err
	}
	if to.proxy {
		return 0, c.retry(0, func() error { return c.visit(connect) })
	}
	return 0, c.retry(0, connect)
}

func (c *call) sendto() (int, error) {
	address, err := c.readAddress(c.Args[4], int32(c.Args[5]))
	if err != nil {
		return 0, err
	}
	return c.send(address, []piece{{c.Args[1], c.Args[2]}}, nil, int32(c.Args[3]))
}

func (c *call) sendmsg() (int, error) {
	sent, _, err := c.sendMessage(c.Args[1], int32(c.Args[2]))
	return sent, err
}

// sendmmsg fails only if the first message does, as the kernel's does.
func (c *call) sendmmsg() (count int, err error) {
	const size, sentAt = 64, 56 // of an mmsghdr
	// Unlike a thread's id, an open file cannot come to mean another process.
	memory, err := os.OpenFile("/proc/"+strconv.Itoa(c.Thread)+"/mem", os.O_WRONLY, 0)
	if err != nil {
		return 0, err
	}
	defer memory.Close()
	for whole := true; whole && count < min(int(uint32(c.Args[2])), maxVector); count++ {
		var sent int
		at := c.Args[1] + uint64(count*size)
		sent, whole, err = c.sendMessage(at, int32(c.Args[3]))
		if err == nil {
			_, err = memory.WriteAt(native.AppendUint32(nil, uint32(sent)), int64(at+sentAt))
		}
		if err != nil {
			break
		}
	}
	if count > 0 {
		return count, nil
	}
	return 0, err
}

// sendMessage sends the msghdr at an address of the caller's, and says whether all of it went.
func (c *call) sendMessage(at uint64, flags int32) (sent int, whole bool, err error) {
	defer c.closeFrom(len(c.opened))
	var h messageHeader
	err = c.decode(at, &h)
	switch {
	case err != nil:
		return 0, false, err
	case h.PieceCount > maxVector:
		return 0, false, unix.EMSGSIZE
	case h.ControlSize > maxControl:
		return 0, false, unix.ENOBUFS
	case h.Name == 0:
		h.NameSize = 0
	}
	pieces, control := make([]piece, h.PieceCount), make([]byte, h.ControlSize)
	address, err := c.readAddress(h.Name, min(h.NameSize, unix.SizeofSockaddrAny))
	err = errors.Join(err, c.decode(h.Pieces, pieces), c.Read(h.Control, control))
	if err == nil {
		control, err = c.translate(control)
	}
	if err == nil {
		sent, err = c.send(address, pieces, control, flags)
	}
	var total uint64
	for _, p := range pieces {
		total += p.Size
	}
	return sent, uint64(sent) == total, err
}

// translate rebuilds control messages, so that the kernel sees only what was read
// here. A descriptor's number that slipped through would name one of ours.
func (c *call) translate(control []byte) (rebuilt []byte, err error) {
	messages, err := unix.ParseSocketControlMessage(control)
	for _, m := range messages {
		kind := [2]int32{m.Header.Level, m.Header.Type}
		switch {
		case slices.Contains(routingOptions, kind):
			return nil, unix.EPERM
		case kind == [2]int32{unix.SOL_SOCKET, unix.SCM_CREDENTIALS}:
			continue // a listener that asked for them gets ours
		case kind == [2]int32{unix.SOL_SOCKET, unix.SCM_RIGHTS}:
			if len(c.opened)+len(m.Data)/4 > 1+253 { // the socket, and the kernel's SCM_MAX_FD
				return nil, unix.EINVAL
			}
			for number := m.Data; len(number) >= 4; number = number[4:] {
				fd, err := c.copyOf(int32(native.Uint32(number)))
				if err != nil {
					return nil, err
				}
				native.PutUint32(number, uint32(fd))
			}
		}
		rebuilt, _ = binary.Append(rebuilt, native, m.Header) // its size is fixed
		rebuilt = append(rebuilt, m.Data...)
		rebuilt = append(rebuilt, make([]byte, unix.CmsgSpace(len(m.Data))-unix.CmsgLen(len(m.Data)))...)
	}
	return rebuilt, err
}

func (c *call) send(address []byte, pieces []piece, control []byte, flags int32) (sent int, err error) {
	switch {
	case flags&unix.MSG_FASTOPEN != 0: // it connects. This is the answer of a kernel that has it turned off
		return 0, unix.EOPNOTSUPP
	case flags&unix.MSG_ZEROCOPY != 0: // the kernel would go on reading our copy
		return 0, unix.ENOBUFS
	}
	data, err := c.gather(pieces)
	if err != nil {
		return 0, err
	}
	if c.kind == unix.SOCK_STREAM || c.kind == unix.SOCK_SEQPACKET {
		address = nil // it goes to the socket's peer
	} else if len(address) > 0 {
		to, err := c.judge(address)
		if err != nil {
			return 0, err
		}
		address = to.address
	}
	for more := true; more; more = err == nil && sent < len(data) {
		err = c.retry(flags, func() error {
			rest := unix.Iovec{Base: unsafe.SliceData(data[sent:]), Len: uint64(len(data) - sent)}
			message := unix.Msghdr{Iov: &rest, Iovlen: 1, Control: unsafe.SliceData(control), Controllen: uint64(len(control))}
			if len(address) > 0 {
				message.Name, message.Namelen = &address[0], uint32(len(address))
			}
			n, err := c.perform(func() (uintptr, uintptr, unix.Errno) {
				flags := uint32(flags) | unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL
				return unix.Syscall(unix.SYS_SENDMSG, uintptr(c.fd), uintptr(unsafe.Pointer(&message)), uintptr(flags))
			})
			sent += n
			return err
		})
		control = nil // it went with the first byte
	}
	if sent > 0 {
		return sent, nil
	}
	return 0, err
}

// gather reads what is to be sent.
func (c *call) gather(pieces []piece) (data []byte, err error) {
	for _, p := range pieces {
		size := int(min(p.Size, uint64(maxSend-len(data))))
		if uint64(size) < p.Size && c.kind != unix.SOCK_STREAM {
			return nil, unix.EMSGSIZE
		}
		data = append(data, make([]byte, size)...)
		if err := c.Read(p.At, data[len(data)-size:]); err != nil {
			return nil, err
		}
	}
	return data, nil
}

func (c *call) readAddress(at uint64, size int32) ([]byte, error) {
	if size < 0 || size > 128 { // of a sockaddr_storage
		return nil, unix.EINVAL
	}
	address := make([]byte, size)
	return address, c.Read(at, address)
}

// decode reads a value of fixed size from the caller's memory.
func (c *call) decode(at uint64, into any) error {
	raw := make([]byte, binary.Size(into))
	err := c.Read(at, raw)
	if err == nil {
		_, err = binary.Decode(raw, native, into)
	}
	return err
}

// perform makes a system call for the caller, with no more privilege than the caller has.
func (c *call) perform(syscall func() (uintptr, uintptr, unix.Errno)) (result int, err error) {
	if !c.Valid() { // then what was read may have been another process's
		return 0, os.ErrProcessDone
	}
	err = confine.AsJob(c.User, func() error {
		value, _, errno := syscall()
		if errno != 0 {
			return errno
		}
		result = int(value)
		return nil
	})
	return result, err
}

// retry repeats an attempt that cannot wait, for as long as the caller's own call would have waited.
func (c *call) retry(flags int32, attempt func() error) error {
	const look = 50 // milliseconds between looks at the caller
	began, writable := time.Now(), false
	for {
		err := attempt()
		if errors.Is(err, unix.EALREADY) && c.flags&unix.O_NONBLOCK == 0 {
			err = unix.EINPROGRESS
		}
		busy := errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINPROGRESS)
		if !busy || c.flags&unix.O_NONBLOCK != 0 || flags&unix.MSG_DONTWAIT != 0 {
			return err
		}
		if c.held == nil {
			c.held = c.Hold()
		}
		limit, _ := unix.GetsockoptTimeval(c.fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO) // cannot fail on a socket
		switch {
		case c.held.Err() != nil || limit.Nano() > 0 && time.Since(began) >= time.Duration(limit.Nano()):
			return err
		case c.signalled():
			return errRestart
		case writable: // poll does not tell when a Unix socket's listener has room
			time.Sleep(2 * time.Millisecond)
		}
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLOUT}}, look) // the next attempt tells
		writable = ready > 0
	}
}

// signalled reports whether a signal or a freeze waits for the call to end. The
// caller sleeps interruptibly at first. Once either has woken it, and it has found
// its call in our hands, it goes back to sleep in state D.
func (c *call) signalled() bool {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(c.Thread) + "/stat") // or it is gone
	return bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" D"))
}
