package registry

import (
	"crypto/rand"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// A confined process's connections are made by its supervisor, which is then the
// peer that the kernel reports. So the supervisor names the socket after the process.

const aliasPrefix = "@deadbolt/for/"

// Alias returns the name for a socket that is connected to address for who, or
// "" if no supervisor listens at such an address.
func Alias(who procgroup.Identity, address string) string {
	if pidOf(filepath.Base(address)) == 0 || !strings.HasSuffix(address, gateSuffix) && !strings.HasSuffix(address, controlSuffix) {
		return ""
	}
	return aliasPrefix + who.String() + "/" + rand.Text()[:16]
}

// Addresses returns every name under which a supervisor's two sockets are reached.
func Addresses(gateSocket string) (addresses []string) {
	for _, socket := range []string{gateSocket, ControlSocketOf(gateSocket)} {
		abstract, _ := abstractAddress(socket)
		addresses = append(addresses, socket, abstract)
	}
	return addresses
}

// behind returns the process for which maker made conn. One may speak only for its own descendants.
func behind(conn net.Conn, maker procgroup.Identity) (procgroup.Identity, error) {
	name := aliasOf(conn)
	if name == "" {
		return maker, nil
	}
	who, err := procgroup.Identify(pidOf(name))
	if err != nil || !strings.HasPrefix(name, who.String()+"/") {
		return procgroup.Identity{}, os.ErrProcessDone
	}
	if !slices.Contains(slices.Collect(Lineage(who)), maker) {
		return procgroup.Identity{}, os.ErrPermission
	}
	return who, nil
}

// aliasOf returns what follows the prefix in the name of conn's other end, or "" if that is no alias.
func aliasOf(conn io.Closer) string {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return ""
	}
	address, _ := socket.RemoteAddr().(*net.UnixAddr)
	if address == nil || !strings.HasPrefix(address.Name, aliasPrefix) {
		return ""
	}
	return strings.TrimPrefix(address.Name, aliasPrefix)
}

// pidOf returns the PID in a name that begins with a process's identity, as a socket's does. It is 0 if there is none.
func pidOf(name string) int {
	number, _, _ := strings.Cut(name, "-")
	pid, _ := strconv.Atoi(number)
	return pid
}
