package procgroup

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

type socket struct {
	link string // what a descriptor of it reads as
	uid  string
}

func (s socket) isOf(uid int) bool    { return s.uid == strconv.Itoa(uid) }
func (s socket) mayBeOf(uid int) bool { return s.isOf(uid) }

// findSocket asks the kernel. Where that cannot be done, as under gVisor, it
// reads the lists in /proc, which takes milliseconds.
func findSocket(from, to netip.AddrPort) (socket, bool) {
	s, found := askForSocket(from, to)
	if found {
		return s, true
	}
	for range 3 { // a list that changes while it is read can skip a line
		for _, version := range []string{"", "6"} { // a socket of IPv6 can dial an IPv4 address
			s, found := findListed("/proc/net/tcp"+version, listed(from, version == "6")+" "+listed(to, version == "6"))
			if found {
				return s, true
			}
		}
	}
	return socket{}, false
}

// askForSocket sends one inet_diag_req_v2, and reads the inet_diag_msg. See sock_diag(7).
func askForSocket(from, to netip.AddrPort) (socket, bool) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return socket{}, false
	}
	defer unix.Close(fd)
	var request [unix.NLMSG_HDRLEN + 56]byte
	binary.NativeEndian.PutUint32(request[0:], uint32(len(request)))
	binary.NativeEndian.PutUint16(request[4:], unix.SOCK_DIAG_BY_FAMILY)
	binary.NativeEndian.PutUint16(request[6:], unix.NLM_F_REQUEST)
	request[16], request[17] = unix.AF_INET, unix.IPPROTO_TCP
	id := request[24:]
	binary.BigEndian.PutUint16(id[0:], from.Port())
	binary.BigEndian.PutUint16(id[2:], to.Port())
	copy(id[4:], from.Addr().Unmap().AsSlice())
	copy(id[20:], to.Addr().Unmap().AsSlice())
	binary.NativeEndian.PutUint64(id[40:], ^uint64(0)) // no cookie
	if unix.Sendto(fd, request[:], 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}) != nil {
		return socket{}, false
	}
	var reply [512]byte
	n, _, err := unix.Recvfrom(fd, reply[:], unix.MSG_DONTWAIT)
	message := reply[unix.NLMSG_HDRLEN:]
	if err != nil || n < unix.NLMSG_HDRLEN+72 || binary.NativeEndian.Uint16(reply[4:]) != unix.SOCK_DIAG_BY_FAMILY {
		return socket{}, false
	}
	uid, inode := binary.NativeEndian.Uint32(message[64:]), binary.NativeEndian.Uint32(message[68:])
	// With no such connection, the kernel may answer with a listener, which has no far port.
	return socket{fmt.Sprintf("socket:[%d]", inode), fmt.Sprint(uid)}, inode != 0 && bytes.Equal(message[4:8], id[:4])
}

// listed spells an address as the lists do, in words of the host's byte order.
func listed(address netip.AddrPort, wide bool) (text string) {
	ip := address.Addr().As16()
	words := ip[:]
	if !wide {
		words = ip[12:]
	}
	for word := range slices.Chunk(words, 4) {
		text += fmt.Sprintf("%08X", binary.NativeEndian.Uint32(word))
	}
	return fmt.Sprintf("%s:%04X", text, address.Port())
}

func findListed(path, ends string) (socket, bool) {
	list, err := os.Open(path)
	if err != nil {
		return socket{}, false
	}
	defer list.Close()
	const uid, inode = 7, 9
	wanted := []byte(": " + ends + " ")
	for lines := bufio.NewScanner(list); lines.Scan(); {
		if !bytes.Contains(lines.Bytes(), wanted) {
			continue
		}
		fields := strings.Fields(lines.Text())
		if len(fields) > inode && fields[inode] != "0" { // which is that of a closed one
			return socket{"socket:[" + fields[inode] + "]", fields[uid]}, true
		}
	}
	return socket{}, false
}

func (s socket) heldBy(pid int) (bool, error) {
	folder := "/proc/" + strconv.Itoa(pid) + "/fd/"
	descriptors, err := numbersIn(folder)
	for _, fd := range slices.Backward(descriptors) {
		link, err := os.Readlink(folder + strconv.Itoa(fd))
		if link == s.link || errors.Is(err, fs.ErrPermission) {
			return err == nil, err
		}
	}
	return false, err
}
