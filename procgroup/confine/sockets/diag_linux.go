package sockets

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// This file asks the kernel for its sockets. sock_diag(7) has the layouts.

// A socket's states, and the mask for all.
const (
	established = 1
	listening   = 10
	anyState    = math.MaxUint32
)

// An inetSocket is a TCP listener or a UDP socket.
type inetSocket struct {
	cookie uint64 // never given to another socket
	at     netip.AddrPort
	v6Only bool
}

// receives reports whether s takes what is sent to an address of this machine.
func (s inetSocket) receives(to netip.AddrPort) bool {
	bound := s.at.Addr()
	anywhere := bound.IsUnspecified() && (bound.Is4() == to.Addr().Is4() || bound.Is6() && !s.v6Only)
	return s.at.Port() == to.Port() && (anywhere || bound == to.Addr())
}

// inetSockets lists those at a port, or with 0 at all.
func inetSockets(family, protocol int, port uint16) (sockets []inetSocket, err error) {
	const v6Only = 11 // INET_DIAG_SKV6ONLY
	request := make([]byte, 56)
	request[0], request[1] = byte(family), byte(protocol)
	native.PutUint32(request[4:], anyState)
	if protocol == unix.IPPROTO_TCP {
		native.PutUint32(request[4:], 1<<listening)
	}
	binary.BigEndian.PutUint16(request[8:], port)
	err = dump(request, 72, func(m []byte, attributes map[uint16][]byte) {
		address := netip.AddrFrom4([4]byte(m[8:]))
		if family == unix.AF_INET6 {
			address = netip.AddrFrom16([16]byte(m[8:])).Unmap()
		}
		sockets = append(sockets, inetSocket{
			cookie: native.Uint64(m[44:]),
			at:     netip.AddrPortFrom(address, binary.BigEndian.Uint16(m[4:])), v6Only: string(attributes[v6Only]) == "\x01",
		})
	})
	return sockets, err
}

type unixSocket struct {
	cookie      uint64
	kind, state int
	name        []byte
	file        fileID // zero unless it is bound to a path
}

// A fileID is a file as the kernel's list of sockets names it.
type fileID struct{ inode, device uint32 }

func unixSockets(states uint32) (sockets []unixSocket, err error) {
	const name, file = 0, 1 // UNIX_DIAG_NAME and UNIX_DIAG_VFS
	request := make([]byte, 24)
	request[0] = unix.AF_UNIX
	native.PutUint32(request[4:], states)
	native.PutUint32(request[12:], 1<<name|1<<file)
	err = dump(request, 16, func(m []byte, attributes map[uint16][]byte) {
		s := unixSocket{cookie: native.Uint64(m[8:]), kind: int(m[1]), state: int(m[2]), name: attributes[name]}
		if len(attributes[file]) == 8 {
			s.file = fileID{native.Uint32(attributes[file]), native.Uint32(attributes[file][4:])}
		}
		sockets = append(sockets, s)
	})
	return sockets, err
}

// identifyFile fails with ECONNREFUSED, as connect does, for a file that is no socket.
func identifyFile(fd int) (fileID, error) {
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_MNT_ID, &stat); err != nil {
		return fileID{}, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return fileID{}, unix.ECONNREFUSED
	}
	// The device is the mount's. On Btrfs and overlays, stat gives another.
	major, minor := stat.Dev_major, stat.Dev_minor
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	_, line, found := strings.Cut("\n"+string(mounts), "\n"+strconv.FormatUint(stat.Mnt_id, 10)+" ")
	if found {
		_, err = fmt.Sscanf(line, "%d %d:%d", new(int), &major, &minor)
	}
	return fileID{uint32(stat.Ino), major<<20 | minor}, err
}

// dump sends a request, and calls each with every answer's fixed part, of that size, and its attributes.
func dump(request []byte, size int, each func(message []byte, attributes map[uint16][]byte)) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	header, _ := binary.Append(nil, native, unix.NlMsghdr{ // its size is fixed
		Len: uint32(unix.SizeofNlMsghdr + len(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP,
	})
	if _, err := unix.Write(fd, append(header, request...)); err != nil {
		return err
	}
	for {
		buffer := make([]byte, 32<<10) // the most that the kernel sends at once
		n, err := unix.Read(fd, buffer)
		if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return err
		}
		for _, m := range messages {
			last := m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR
			switch {
			case last && len(m.Data) >= 4 && native.Uint32(m.Data) != 0:
				return unix.Errno(-int32(native.Uint32(m.Data)))
			case last:
				return nil
			case len(m.Data) < size:
				return errors.New("the kernel's list of sockets cannot be read")
			}
			each(m.Data, attributesOf(m.Data[size:]))
		}
	}
}

func attributesOf(data []byte) map[uint16][]byte {
	attributes := map[uint16][]byte{}
	for len(data) >= 4 {
		size := int(native.Uint16(data))
		if size < 4 || size > len(data) {
			break
		}
		attributes[native.Uint16(data[2:])] = data[4:size]
		data = data[min((size+3)&^3, len(data)):]
	}
	return attributes
}
