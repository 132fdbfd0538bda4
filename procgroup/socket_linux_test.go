package procgroup

import (
	"net"
	"os"
	"testing"
)

func TestSocketIsFoundBothWays(t *testing.T) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp4", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	from, to := conn.LocalAddr().(*net.TCPAddr).AddrPort(), conn.RemoteAddr().(*net.TCPAddr).AddrPort()

	s, _ := findSocket(from, to)
	holds, err := s.heldBy(os.Getpid())
	if !holds || !s.isOf(os.Geteuid()) {
		t.Errorf("%+v is not ours: %v", s, err)
	}
	inList, found := findListed("/proc/net/tcp", listed(from, false)+" "+listed(to, false))
	if found && inList != s { // a busy list can skip it
		t.Errorf("the list has %+v, and the kernel says %+v", inList, s)
	}
	if s, found := findSocket(to, to); found {
		t.Errorf("the listener is taken for a connection: %+v", s)
	}
}
