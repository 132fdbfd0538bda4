package procgroup

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A socket is known by its two ports, since XNU lists sockets by process.
type socket struct{ from, to uint16 }

func findSocket(from, to netip.AddrPort) (socket, bool) { return socket{from.Port(), to.Port()}, true }

// Its user is unknown. No process can hide its sockets from its own user here.
func (socket) isOf(int) bool    { return false }
func (socket) mayBeOf(int) bool { return true }

// These are from <sys/proc_info.h>.
const (
	callPIDInfo, flavorListFDs    = 2, 1
	callFDInfo, flavorSocketInfo  = 3, 3
	fdInfoSize, typeSocket        = 8, 2
	socketInfoSize, kindTCP       = 792, 2
	kindAt, farPortAt, nearPortAt = 256, 264, 268
)

func procInfo(call, pid, flavor, arg int, buffer []byte) (int, error) {
	//nolint:staticcheck // x/sys has no function for this call
	n, _, errno := unix.Syscall6(unix.SYS_PROC_INFO, uintptr(call), uintptr(pid), uintptr(flavor), uintptr(arg),
		uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func (s socket) heldBy(pid int) (bool, error) {
	size, err := procInfo(callPIDInfo, pid, flavorListFDs, 0, nil)
	if err != nil {
		return false, err
	}
	list, info := make([]byte, size), make([]byte, socketInfoSize)
	size, err = procInfo(callPIDInfo, pid, flavorListFDs, 0, list)
	for entry := range slices.Chunk(list[:size-size%fdInfoSize], fdInfoSize) {
		if binary.NativeEndian.Uint32(entry[4:]) != typeSocket {
			continue
		}
		_, err := procInfo(callFDInfo, pid, flavorSocketInfo, int(binary.NativeEndian.Uint32(entry)), info)
		ports := socket{binary.BigEndian.Uint16(info[nearPortAt:]), binary.BigEndian.Uint16(info[farPortAt:])}
		if err == nil && binary.NativeEndian.Uint32(info[kindAt:]) == kindTCP && ports == s {
			return true, nil
		}
	}
	return false, err
}
