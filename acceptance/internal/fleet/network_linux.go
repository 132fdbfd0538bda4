package fleet

import (
	"fmt"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

const (
	subnet    = "10.77.0."
	bridgeMAC = "02:00:00:00:00:01"
)

// Network is a bridge with a server on it, in a namespace that has no way out.
// Making one takes root.
type Network struct {
	*Server
	hub   string // the process that holds the namespace
	hosts int
}

// NewNetwork starts a server, as [NewServer] does, on a network of its own.
func NewNetwork(t harness.T, settings ...string) *Network {
	t.Helper()
	w := harness.New(t, harness.Root)
	n := &Network{Server: &Server{Host: subnet + "1", Port: "5432", t: t, w: w}}
	n.hub = isolate(w, syscall.CLONE_NEWNET,
		"ip link add hub address "+bridgeMAC+" type bridge; ip address add "+n.Host+"/24 dev hub; ip link set hub up")
	nobody := strconv.Itoa(harness.Nobody)
	n.enter = []string{"nsenter", "--target", n.hub, "--net", "--setuid", nobody, "--setgid", nobody}
	n.create(settings)
	return n
}

// isolate runs a script in new namespaces, and returns the id of a process
// that keeps them, and that reaps the orphans there.
func isolate(w *harness.World, namespaces uintptr, script string) string {
	w.Life = 20 * harness.Patience
	cmd := w.Shell("set -e; " + script + "; ip link set lo up; echo ready; sleep 900 & wait")
	cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.Unshareflags = namespaces|syscall.CLONE_NEWPID, syscall.CLONE_NEWNS
	return strconv.Itoa(w.Launch(cmd).Await("ready").PID())
}

func (n *Network) onHub(script string) {
	n.t.Helper()
	n.w.Launch(n.w.Program("nsenter", "--target", n.hub, "--net", "sh", "-ec", script)).Wait().Exits(0)
}

// Host is a machine on the network. It has its own name, address, processes,
// home and runtime folder. The deadbolt of its World runs on it.
type Host struct {
	*harness.World
	network *Network
	init    string
	port    string // its place on the bridge
}

// NewHost adds a host whose DEADBOLT_DB is the server's URL.
func (n *Network) NewHost(name string) *Host {
	n.t.Helper()
	n.hosts++
	h := &Host{World: Join(harness.New(n.t), name, n.URL()), network: n, port: fmt.Sprint("port", n.hosts)}
	h.Unsetenv("DEADBOLT_HOST")
	h.init = isolate(h.World, syscall.CLONE_NEWNET|syscall.CLONE_NEWUTS, "mount -t proc proc /proc; hostname "+name+
		"; mkdir -p -m 700 /tmp/deadbolt-0; mount -t tmpfs -o mode=700 runtime /tmp/deadbolt-0")
	n.onHub(fmt.Sprintf("ip link add %s type veth peer name eth0 netns %s; ip link set %[1]s master hub up", h.port, h.init))
	// With the server's hardware address known for good, a cut is mere silence.
	h.Launch(h.Inside("sh", "-ec", fmt.Sprintf("ip address add %s%d/24 dev eth0; ip link set eth0 up; "+
		"ip neighbour add %s lladdr %s dev eth0",
		subnet, n.hosts+1, n.Host, bridgeMAC))).Wait().Exits(0)
	h.Bin = h.Script("deadbolt", fmt.Sprintf(`exec nsenter --target %s --net --uts --mount --pid --wd=. %s "$@"`, h.init, h.Bin))
	return h
}

// Inside prepares any program to run on the host.
func (h *Host) Inside(line ...string) *exec.Cmd {
	return h.Program("nsenter", append([]string{"--target", h.init, "--net", "--uts", "--mount", "--pid", "--wd=."}, line...)...)
}

// Cut drops every packet to and from the host. Nobody is told.
func (h *Host) Cut() { h.network.onHub("ip link set " + h.port + " nomaster") }

// Mend undoes Cut.
func (h *Host) Mend() { h.network.onHub("ip link set " + h.port + " master hub") }
