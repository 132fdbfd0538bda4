package acceptance_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// grantByACL gives a user every right in a folder, by a list of that kind: access or default.
func (r rig) grantByACL(folder, kind string, uid uint32) {
	r.t.Helper()
	const none = ^uint32(0)
	list := binary.LittleEndian.AppendUint32(nil, 2)
	// The owner, the user, the group, the mask and the others.
	for _, entry := range [][3]uint32{{0x01, 7, none}, {0x02, 7, uid}, {0x04, 5, none}, {0x10, 7, none}, {0x20, 5, none}} {
		list = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(list, entry[1]<<16|entry[0]), entry[2])
	}
	if err := unix.Setxattr(folder, "system.posix_acl_"+kind, list, 0); err != nil {
		r.t.Skipf("this file system has no ACLs: %v", err)
	}
}

func (r rig) storeAt(db string) {
	r.Setenv("DEADBOLT_DB", r.Path(db))
	r.Setenv("DEADBOLT_EVENTS", r.Path(db+".jsonl"))
}

func TestAHomeWithADefaultACL(t *testing.T) {
	r := newRig(t)
	r.Unsetenv("DEADBOLT_DB")
	r.Unsetenv("DEADBOLT_EVENTS")
	r.grantByACL(r.Home, "default", 12345)
	r.OK("run", "--", "true")
	r.OK("doctor")
	r.Sh(`find "$HOME/.deadbolt" -perm /077`).StdoutIs("") // the group's bits are the list's mask
}

func TestAStoreBelowAFolderOfTheUsersOwnGroup(t *testing.T) {
	t.Parallel()
	r := rig{World: harness.NewStranger(t), t: t}
	r.Sh("umask 002; mkdir -p project/state").Exits(0)
	r.storeAt("project/state/gate.db")
	r.OK("run", "--", "true")
	r.grantByACL(r.Path("project"), "access", 12345) // which the mode does not show
	r.Run("run", "--", "true").Exits(exitRefused).StderrHas("others can write")
}

func TestAStoreOnRootsVolume(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"777", "2775"} {
		r, root := rig{World: harness.New(t, harness.Unprivileged), t: t}, harness.New(t, harness.Root)
		root.Sh(fmt.Sprintf("mkdir data && chgrp %d data && chmod %s data", harness.Nobody, mode)).Exits(0)
		r.storeAt(root.Path("data", "deadbolt", "gate.db"))
		r.Setenv("DEADBOLT_TRUST_FOLDER", root.Dir) // only the folder itself counts
		r.Run("run", "--", "true").Exits(exitRefused).StderrHas("others can write", "DEADBOLT_TRUST_FOLDER")
		r.Setenv("DEADBOLT_TRUST_FOLDER", root.Path("data")+"/")
		r.OK("doctor")
		r.OK("run", "--tools", "read", "--", "deadbolt", "run", "--", "deadbolt", "admit", "read")
	}
}

// withPrivateTmp runs a script with a /tmp and a /dev/shm of its own. The world stays where it was.
func (r rig) withPrivateTmp(script string) harness.Result {
	return r.inNamespace(0, "tmpfs", r.Mkdir("new"), "size=1m", `
		for kept in "$PWD" "`+filepath.Dir(r.Bin)+`"; do mkdir -p "new/${kept#/tmp/}" && mount --bind "$kept" "new/${kept#/tmp/}" || exit; done
		mount --rbind new /tmp && mount -t tmpfs shm /dev/shm || exit
		`+script).Wait()
}

// No other folder stands in: /dev/shm is open to every confined job.
func TestAReadOnlyTmp(t *testing.T) {
	under(t, rootSettings[1:2], func(_ *testing.T, r rig) {
		r.withPrivateTmp(`mount -o remount,ro /tmp || exit
			deadbolt doctor; deadbolt run -- echo started; echo "status $? [$(ls /dev/shm)]"`).
			StdoutHas("UNUSABLE", "--tmpfs /tmp", "status 125 []").StderrHas("--tmpfs /tmp")
	})
}

func TestAFullTmp(t *testing.T) {
	under(t, rootSettings[1:2], func(_ *testing.T, r rig) {
		r.withPrivateTmp(`cat /dev/zero >/tmp/filler 2>/dev/null
			deadbolt doctor; deadbolt run -- echo started; echo "status $?"
			rm /tmp/filler; deadbolt halt && deadbolt rearm && deadbolt run -- echo freed`).
			StdoutHas("UNUSABLE", "free some space in /tmp", "status 125", "freed").StderrHas("free some space in /tmp")
	})
}

func TestTheManualsRemediesForRootsPipe(t *testing.T) {
	t.Parallel()
	w := harness.New(t, harness.Root)
	if _, err := user.LookupId(strconv.Itoa(harness.Nobody)); err != nil {
		t.Skip("needs a user to become")
	}
	w.Sh(`for job in 'echo one >&2' '{ echo two >/dev/stderr; } 2>&1 | cat'; do
		deadbolt run --user "$1" -- sh -c "$job" 2>&1 | cat; done`, strconv.Itoa(harness.Nobody)).StdoutIs("one\ntwo\n")
}

func TestOnlyADelegatedUnitGetsACgroupByDefault(t *testing.T) {
	t.Parallel()
	r := rig{World: harness.New(t, harness.Root, harness.Delegated), t: t}
	unit := filepath.Join(r.Cgroup.Dir, "terminal.scope")
	inUnit := func(script string) harness.Result {
		return r.Sh(`mkdir -p "$1/below" && echo $$ >"$1/below/cgroup.procs" && `+script, unit).Exits(0)
	}
	const usual = "deadbolt run --report /dev/stdout -- true"
	inUnit(usual).StdoutHas(`"containment":"subreaper"`)
	inUnit("deadbolt doctor").StdoutHas("subreaper: no process", "terminal.scope", "Delegate=yes")
	inUnit("deadbolt run --containment cgroup --report /dev/stdout -- true").StdoutHas(`"containment":"cgroup"`)
	if err := unix.Setxattr(unit, "user.delegate", []byte("1"), 0); err != nil {
		t.Skipf("this kernel's cgroups keep no marks: %v", err)
	}
	inUnit(usual).StdoutHas(`"containment":"cgroup"`)
}

func TestAKernelWithoutABootIDIsRefused(t *testing.T) {
	under(t, rootSettings[1:2], func(_ *testing.T, r rig) {
		r.inNamespace(0, "tmpfs", "/proc/sys/kernel/random", "", `deadbolt doctor; deadbolt run -- echo started; echo "status $?"`).
			Wait().StdoutHas("no run can start here", "status 125").StderrHas("no boot id", "gVisor")
	})
}

func TestDieWithParent(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		p := r.plant(napper)
		r.Write("job.toml", "die-with-parent = true\n")
		parent := r.Launch(r.Shell(r.line("--agent job -f job.toml") + r.script(p) + "; :"))
		p.formed()
		parent.Signal(syscall.SIGKILL)
		if report := r.reported("parent_died"); report.ExitCode != exitStopped {
			r.t.Errorf("the status is %d", report.ExitCode)
		}
		p.gone("after the report")
		r.OK("show", "job").StdoutHas("parent")
	})
}

// fromAThread runs a command from a thread that then ends, says so in a file, and waits for the command.
var fromAThread = harness.NewRole("from-a-thread", func(args []string) int {
	runtime.LockOSThread() // keeps the first thread, which cannot end, for this goroutine
	cmd, thread := exec.Command(args[0], args[1:]...), make(chan int)
	go func() {
		runtime.LockOSThread()
		_ = cmd.Start() // Wait fails too
		for _, err := os.Stat("begun"); err != nil; _, err = os.Stat("begun") {
			time.Sleep(10 * time.Millisecond)
		}
		thread <- unix.Gettid()
	}()
	task := fmt.Sprint("/proc/self/task/", <-thread)
	harness.Eventually(func() bool { return unix.Access(task, unix.F_OK) != nil })
	if os.WriteFile("ended", nil, 0o600) != nil || cmd.Wait() != nil {
		return 1
	}
	return 0
})

func TestTheEndOfTheParentsThreadStopsNothing(t *testing.T) {
	r := newRig(t)
	args := r.runSh("--die-with-parent", ": >begun; "+awaitFile("ended")+"; sleep 0.2")
	r.Sh(shellWords(r.Play(fromAThread, append([]string{r.Bin}, args...)...))).Exits(0)
	r.reported("completed")
}

func TestAProxyDiesWithItsParent(t *testing.T) {
	r := newRig(t)
	p := r.plant(napper)
	// Its input stays open, as when the client's other children hold it.
	parent := r.Launch(r.Shell("mkfifo input; deadbolt mcp-proxy --die-with-parent --tools read -- " + r.script(p) + " <>input; :"))
	p.formed()
	parent.Signal(syscall.SIGKILL)
	harness.Until(t, "the proxy to say why it ends", func() bool { return strings.Contains(parent.Stderr(), "started the proxy died") })
	p.gone("after the proxy")
}

func TestDieWithParentIsRefusedWhereItCannotHold(t *testing.T) {
	r := newRig(t)
	r.Run("run", "--die-with-parent", "--detach", "--", "true").Exits(2).StderrHas("not both")
	// The parent is gone before deadbolt begins.
	r.Sh(`(` + awaitFile("orphaned") + `; exec deadbolt run --die-with-parent -- echo started >said 2>&1) &`).Exits(0)
	r.Write("orphaned", "")
	harness.Until(t, "a word from deadbolt", func() bool { return r.lines("said") > 0 })
	if said := r.Read("said"); !strings.Contains(said, "already died") {
		t.Errorf("it said %q", said)
	}
}

func TestDieWithParentTellsARunsCommandFromItsOrphan(t *testing.T) {
	r := newRig(t)
	r.Run("run", "--restart", "on-failure:1", "--", "deadbolt", "run", "--die-with-parent", "--", "sh", "-c", "echo started; exit 3").
		Exits(3).StdoutIs("started\nstarted\n")
	r.Script("orphan", awaitFile("orphaned")+"; exec deadbolt run --die-with-parent --report said -- echo started")
	r.OK("run", "--", "sh", "-c", "deadbolt run -- true; (./orphan &); : >orphaned; until [ -s said ]; do sleep 0.02; done").StdoutIs("")
	if said := r.Read("said"); !strings.Contains(said, "already died") {
		t.Errorf("it said %q", said)
	}
}
