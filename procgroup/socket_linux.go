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
)

type socket struct {
	link string // what a descriptor of it reads as
	uid  string
}

func (s socket) isOf(uid int) bool    { return s.uid == strconv.Itoa(uid) }
func (s socket) mayBeOf(uid int) bool { return s.isOf(uid) }

// findSocket reads the kernel's lists, which every Linux and its imitators have.
func findSocket(from, to netip.AddrPort) (socket, bool) {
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
