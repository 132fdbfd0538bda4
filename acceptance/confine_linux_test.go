package acceptance_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A cell is a world whose confined jobs work in the folder work, and have a key to look for.
type cell struct{ *harness.World }

func newCell(t *testing.T, options ...harness.Option) cell {
	t.Parallel()
	needConfinement(t)
	c := cell{harness.New(t, options...)}
	c.Mkdir("work")
	c.Write("outside/file", "outside\n")
	c.Write("home/.ssh/key", "key\n")
	return c
}

// asRootAndUser runs a test in a cell of each.
func asRootAndUser(t *testing.T, test func(*testing.T, cell)) {
	t.Parallel()
	t.Run("root", func(t *testing.T) { test(t, newCell(t, harness.Root)) })
	t.Run("user", func(t *testing.T) { test(t, newCell(t, harness.Unprivileged)) })
}

// args are those of a confined shell script, in which "no COMMAND" demands that the command fails.
func (c cell) args(flags, script string) []string {
	const prelude = `no() { if "$@" 2>/dev/null; then echo "allowed: $*" >&2; exit 9; fi; }; set -e; `
	return slices.Concat([]string{"run", "--confine", "--cwd", "work"}, strings.Fields(flags), []string{"--", "sh", "-c", prelude + script})
}

func (c cell) confined(flags, script string) harness.Result { return c.Run(c.args(flags, script)...) }

func TestConfineFlagsMoveTheLimits(t *testing.T) {
	asRootAndUser(t, func(_ *testing.T, c cell) {
		c.Write("home/.aws/credentials", "login\n")
		c.Write("work/.env", "secret\n")
		c.Write("work/src/a", "a\n")
		c.confined("", `touch new; cat ../outside/file; ls / ~; no cat ~/.aws/credentials
			no touch ~/new; echo x >/dev/null`).Exits(0).StderrIs("")
		c.confined("--write outside", `echo more >>../outside/file; mv new ../outside/; no cat ~/.ssh/key`).Exits(0)
		c.confined("--write outside/file", `echo more >>../outside/file; no touch ../outside/other`).Exits(0)
		c.confined("--read home/.aws", `cat ~/.aws/credentials; no touch ~/.aws/credentials; no cat ~/.ssh/key`).Exits(0)
		c.confined("--hide outside", `no cat ../outside/file; touch new`).Exits(0)
		c.confined("--hide .", `no cat ../outside/file; cat src/a; touch "$TMPDIR/t"`).Exits(0)
		c.confined("--hide state/deadbolt.db", `no cat ../state/deadbolt.db-wal`).Exits(0)
		c.confined("--hide work/.env", `no cat .env; no mv .env src/; no rm .env; touch src/b`).Exits(0).StderrHas("nothing directly in it")
		c.confined("--read-only --write work/src", `cat .env; no touch x; no chmod 644 .env; touch src/c`).Exits(0)
		c.Write("job.toml", "confine = true\nwrite = ['outside']\nread-only = true\ncwd = 'work'\n"+
			"command = 'touch ../outside/job && ! touch job'")
		c.OK("run", "-f", "job.toml")
	})
}

func TestConfineWithAWritableHomeKeepsTheStoreAndTheKeys(t *testing.T) {
	asRootAndUser(t, func(_ *testing.T, c cell) {
		c.Unsetenv("DEADBOLT_DB")
		c.Unsetenv("DEADBOLT_EVENTS")
		c.Write("home/notes/a", "a\n")
		c.Write("home/.bashrc", "\n")
		c.confined("--write home", `cd; touch notes/b; echo x >>.bashrc
			no cat .deadbolt/deadbolt.db; no touch .deadbolt/deadbolt.db; no rm .deadbolt/deadbolt.db; no mv .deadbolt notes/
			no chmod 777 .deadbolt; no chmod 000 .; no cat .ssh/key; no touch .ssh/authorized_keys`).Exits(0).StderrHas("review", ".bashrc")
	})
}

func TestConfineRefusesWhatItCannotKeep(t *testing.T) {
	c := newCell(t, harness.Unprivileged)
	c.Script("work/notify", "true")
	c.Script("outside/notify", "true")
	c.Write("work/notify.py", "")
	c.Write("work/log", "")
	c.confined("--on-stop outside/notify<work/log", "true").Exits(0)
	for flags, cause := range map[string]string{
		"--on-stop work/notify":               "could change",
		"--on-request python3<work/notify.py": "could change",
		"--write missing":                     "no such file",
		"--hide missing":                      "no such file",
		"--write state/deadbolt.db":           "undo its limits",
		"--read state/events.jsonl":           "undo its limits",
		"--write /sys":                        "undo its limits",
		"--hide outside --write outside":      "choose one",
		"--read-only --write work":            "choose one",
	} {
		c.confined(flags, "touch ran").Exits(125).StderrHas(cause)
	}
	c.confined("--containment group", "touch ran").Exits(2).StderrHas("subreaper")
	c.Run("run", "--confine", "--cwd", "/", "--", "true").Exits(125).StderrHas("--read-only")
	c.Run("run", "--hide", "outside", "--", "true").Exits(2).StderrHas("without --confine")
	c.OK("doctor").StdoutHas("available: Landlock ABI")
	c.Setenv("DEADBOLT_LANDLOCK_ABI", "5")
	c.OK("doctor").StdoutHas("not available: this kernel's Landlock has ABI 5")
	r := c.confined("", "touch ran").Exits(125).StderrHas("ABI 5", "6.12")
	left, _ := filepath.Glob(c.Path("tmp", "*"))
	r.Check(!c.Exists("work/ran") && len(left) == 0, "a refused job ran, or left %v", left)
}

// chores does in its folder what the supervisor must do for a confined job, and checks the effects.
var chores = harness.NewRole("chores", func([]string) int {
	mode := func(path string, want os.FileMode) error {
		info, err := os.Lstat(path)
		if err == nil && info.Mode().Perm() != want {
			err = fmt.Errorf("%s has mode %v, want %v", path, info.Mode(), want)
		}
		return err
	}
	modified := func(path string, want time.Time) error {
		info, err := os.Lstat(path)
		if err == nil && !info.ModTime().Equal(want) {
			err = fmt.Errorf("%s has the time %v, want %v", path, info.ModTime(), want)
		}
		return err
	}
	fails := func(err, want error) error {
		if !errors.Is(err, want) {
			return fmt.Errorf("got %v, want %v", err, want) //nolint:errorlint // either may be nil
		}
		return nil
	}
	file, err := os.Create("file")
	when, value := time.Unix(1000, 5000), make([]byte, 1)
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(when.UnixNano())}
	err = errors.Join(err, os.Symlink("../outside/file", "link"),
		os.Chmod("file", 0o640), mode("file", 0o640), file.Chmod(0o604), mode("file", 0o604),
		os.Chmod(fmt.Sprint("/proc/self/fd/", file.Fd()), 0o600), mode("file", 0o600),
		os.Chtimes("file", when, when), modified("file", when),
		unix.UtimesNanoAt(unix.AT_FDCWD, "link", times, unix.AT_SYMLINK_NOFOLLOW), modified("link", when),
		os.Lchown("link", os.Geteuid(), -1), file.Chown(-1, os.Getegid()),
		fails(os.Chown("file", 12345, -1), unix.EPERM), // even for root
		fails(os.Chmod("missing", 0), unix.ENOENT), fails(os.Chmod("link", 0), unix.EACCES),
		unix.Setpriority(unix.PRIO_PROCESS, os.Getpid(), 19), unix.Prlimit(os.Getpid(), unix.RLIMIT_CORE, &unix.Rlimit{}, nil))
	if setErr := unix.Setxattr("file", "user.a", []byte("v"), 0); !errors.Is(setErr, unix.ENOTSUP) {
		_, getErr := unix.Getxattr("file", "user.a", value)
		err = errors.Join(err, setErr, getErr, unix.Fremovexattr(int(file.Fd()), "user.a"))
		if value[0] != 'v' {
			err = errors.Join(err, errors.New("the attribute was not set"))
		}
	}

	// Some kernels let these signal a process group past Landlock. A process may still own its descriptors.
	control := func(command, argument int) error {
		_, err := unix.FcntlInt(file.Fd(), command, argument)
		return err
	}
	err = errors.Join(err, control(unix.F_SETOWN, os.Getpid()), fails(control(unix.F_SETOWN, -unix.Getpgrp()), unix.EPERM),
		fails(control(unix.F_SETSIG, int(unix.SIGURG)), unix.EPERM), fails(control(unix.F_SETOWN_EX, 0), unix.EPERM))
	for _, request := range []uint{unix.SIOCSPGRP, unix.FS_IOC_REMOVE_ENCRYPTION_KEY} {
		err = errors.Join(err, fails(unix.IoctlSetInt(int(file.Fd()), request, 0), unix.EPERM))
	}

	segment, getErr := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, 0o600)
	_, attachErr := unix.SysvShmAttach(segment, 0, 0)
	_, removal := unix.SysvShmCtl(segment, unix.IPC_RMID, nil)
	master, openErr := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY, 0)
	err = errors.Join(err, getErr, attachErr, removal, openErr, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0))
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY)
	_, termErr := unix.IoctlGetTermios(int(peer), unix.TCGETS)
	if err != nil || errno != 0 || termErr != nil {
		fmt.Fprintln(os.Stderr, err, errno, termErr)
		return 1
	}
	return 0
})

func TestConfineLeavesTheJobWhatIsItsOwn(t *testing.T) {
	asRootAndUser(t, func(_ *testing.T, c cell) {
		c.confined("", shellWords(c.Play(chores))).Exits(0)
		r := c.confined("", `cd "$TMPDIR"; mkdir -p a/b; touch a/b/c; chmod 500 a/b; chmod 0 a; sleep 9 & kill $!; pwd >/dev/stdout`).Exits(0)
		temp := strings.TrimSpace(r.Stdout)
		r.Check(strings.HasPrefix(temp, c.Path("tmp")) && !c.Exists(temp), "the temporary folder is left, or was not the job's own")
	})
}

func TestConfineKeepsNPMsSettingsWithoutItsSecrets(t *testing.T) {
	c := newCell(t, harness.Unprivileged)
	c.Unsetenv("npm_config_userconfig")
	c.Unsetenv("NPM_CONFIG_USERCONFIG")
	c.Write("home/.npmrc", "registry=https://u:SECRET@own.test/\r\n//own.test/:_authToken=SECRET\r\n; SECRET\n_auth=SECRET\n"+
		"@own:registry=https://scope.test/ # SECRET\nkey=SECRET\nignore-scripts=true\n")
	r := c.confined("", `no cat ~/.npmrc; cat "$npm_config_userconfig"`).Exits(0)
	r.StdoutHas("registry=https://own.test/", "@own:registry=https://scope.test/", "ignore-scripts=true")
	r.Check(!strings.Contains(r.Stdout, "SECRET"), "the job saw a secret")
	for _, flag := range []string{"--read", "--hide"} {
		c.confined(flag+" home/.npmrc", `test -z "$npm_config_userconfig"`).Exits(0)
	}
}

func TestConfineAsAnotherUser(t *testing.T) {
	c := newCell(t, harness.Root)
	c.Unsetenv("TMPDIR")
	c.Write("work/roots", "")
	c.Sh(`chown 65534 work && chmod 755 outside && chown 65534 outside/file`).Exits(0)
	c.confined("--user 65534", shellWords(c.Play(chores))+`; no chmod 666 roots
		no touch ../outside/file; deadbolt admit read || [ $? = 1 ]`).Exits(0)
}

func TestConfineHoldsHealthChecksAndRestarts(t *testing.T) {
	c := newCell(t, harness.Unprivileged)
	c.Mkdir("work/out")
	c.Script("work/check", `touch ../outside/check; chmod 666 ../outside/file; chmod 700 check && touch checked`)
	// The first attempt puts a link where the second is granted a folder.
	c.confined("--write work/out --restart on-failure:1 --health-cmd ./check --health-interval 50ms", `
		if [ ! -L out ]; then rmdir out; ln -s ../outside out; exit 1; fi
		no touch out/restart; no chmod 666 out/file; rm -f checked; until [ -e checked ]; do sleep 0.02; done`).Exits(0)
	info, _ := os.Stat(c.Path("outside/file"))
	if c.Exists("outside/check") || info.Mode() != 0o600 {
		t.Error("the health check was not confined")
	}
}

func TestConfineKeepsTheGateAndNestedRunsOnlyNarrow(t *testing.T) {
	asRootAndUser(t, func(_ *testing.T, c cell) {
		c.Mkdir("work/sub")
		c.OK("run", "--detach", "--agent", "other", "--", "sleep", "60")
		c.confined("--tools read,write", `deadbolt admit read; no deadbolt admit rm; no deadbolt kill other; no deadbolt pause other; touch top
			deadbolt run --tools read --on-stop 'touch stopped' -- sh -c 'deadbolt admit read && ! deadbolt admit write && ! touch ../outside/x'
			deadbolt run --confine --write ../outside --read ~/.ssh -- sh -c '! touch ../outside/x &&
				! chmod 666 ../outside/file && ! cat ~/.ssh/key'
			deadbolt run --confine --cwd sub -- sh -c 'touch a && chmod 600 a && ! touch ../b && ! chmod 600 ../top &&
				! kill -0 $PPID && deadbolt admit read'
			deadbolt run --detach -- true 2>&1 | grep -q 'cannot detach'
			test -e stopped; chmod 600 top`).Exits(0)
		// A confined run inside a free one holds as well.
		c.OK(append([]string{"run", "--tools", "read", "--", "deadbolt"},
			c.args("", "deadbolt admit read; no chmod 666 ../outside/file; no deadbolt kill other")...)...)
		c.OK("kill", "other")
	})
}

func TestANestedRunInAConfinedOneCanBePausedAndKilled(t *testing.T) {
	c := newCell(t, harness.Unprivileged)
	run := c.Start(c.args("--agent outer", `deadbolt run --agent inner -- sh -c 'echo >began; sleep 60' || echo $? >ended; sleep 60`)...)
	c.Await("work/began")
	c.OK("pause", "inner")
	c.OK("resume", "inner")
	c.OK("kill", "inner").StderrHas("confirmed")
	if status := c.Await("work/ended"); status != "137" {
		t.Errorf("the nested run ended with %s", status)
	}
	c.OK("kill", "outer")
	run.Wait().Exits(137)
}

// Its guard reports the end while the outer supervisor is still waiting to commit the claim.
func TestANestedRunWhoseSupervisorDiesDuringItsClaimIsNotLost(t *testing.T) {
	c := newCell(t, harness.Unprivileged)
	run := c.Start(c.args("--agent outer", `echo >began; `+awaitFile("locked")+`
		deadbolt run --agent inner -- sleep 60 & echo $! >guard; wait $! || echo $? >ended; sleep 60`)...)
	c.Await("work/began")
	tx, err := rig{World: c.World, t: t}.openStore().Begin()
	if err != nil {
		t.Fatal(err)
	}
	c.Write("work/locked", "")
	guard, _ := strconv.Atoi(c.Await("work/guard"))
	var supervisors []procgroup.Process
	harness.Until(t, "the nested supervisor", func() bool {
		if table, err := procgroup.ReadTable(); err == nil {
			supervisors = table.Children(guard)
		}
		return len(supervisors) > 0
	})
	time.Sleep(300 * time.Millisecond) // nothing shows that the claim is waiting; if it is not yet, the run never exists
	err = supervisors[0].Signal(unix.SIGKILL)
	time.Sleep(100 * time.Millisecond)
	if err := errors.Join(err, tx.Rollback()); err != nil {
		t.Fatal(err)
	}
	c.Await("work/ended")
	killed := c.Run("kill", "--agent", "inner")
	killed.Check(killed.Status == 0 || strings.HasPrefix(killed.Stderr, "deadbolt:not_found"), "the run was left as lost")
	c.OK("kill", "outer")
	run.Wait().Exits(137)
}

func TestConfineReportsWhatWouldRunOutsideAndWhatWasAllowed(t *testing.T) {
	c := newCell(t, harness.Unprivileged)
	c.Write("work/.git/config", "[core]\n\tbare = false\n")
	c.Write("work/.git/hooks/old", "old\n")
	c.Write("home/.claude/settings.json", "{}\n")
	c.confined("", `printf '[user]\n\tname = A\n' >>.git/config; mkdir ~/.claude/projects; touch .git/hooks/old`).Exits(0).StderrIs("")

	r := c.confined("--agent job --report report.json", `printf '[core]\n\tfsmonitor = x\n' >>.git/config; rm .git/hooks/old
		echo x >.git/hooks/new; echo '{"hooks":{}}' >~/.claude/settings.json; exit 3`).Exits(3).StderrHas("review", "--write PATH", "~/.ssh")
	report, err := outcome.DecodeReport([]byte(c.Read("report.json")))
	want := []string{
		c.Path("home/.claude/settings.json"), c.Path("work/.git/config"), c.Path("work/.git/hooks/new"), c.Path("work/.git/hooks/old"),
	}
	r.Check(err == nil && slices.Equal(report.Changed, want), "the report lists %q: %v", report.Changed, err)
	r.Check(slices.Contains(report.Confinement.Writable, c.Path("work")), "the report allows %v", report.Confinement)
	c.OK("report").StdoutHas("NEEDS ATTENTION\n* job: review")
	story := c.OK("show", "job").StdoutHas("--write PATH", "~/.ssh")
	story.Check(strings.Contains(strings.Split(story.Stdout, "\n")[1], "hooks/new"), "the changes do not lead")
}

func TestConfineTrustsNoFileThatAnEarlierJobCouldWrite(t *testing.T) {
	c := newCell(t, harness.Unprivileged)
	c.Write("outside/.git/HEAD", "ref: refs/heads/main\n")
	c.Write("outside/.git/worktrees/w/gitdir", c.Path("elsewhere/.git")+"\n")
	c.Write("work/.git", "gitdir: "+c.Path("outside/.git/worktrees/w")+"\n")
	c.confined("", "no touch ../outside/.git/x").Exits(0)

	c.confined("", "ln -s ../outside out; ln -s ../home/.ssh keys; mkdir real; ln -s real near").Exits(0)
	c.confined("--write work/out", "true").Exits(125).StderrHas("could have made")
	c.confined("--read work/keys", "true").Exits(125).StderrHas("could have made")
	c.confined("--write work/near", "touch near/x").Exits(0)
	c.Write("work/job.toml", "confine = true\ncwd = '.'\ncommand = 'echo >>job.toml'")
	c.OK("run", "-f", "work/job.toml").StderrHas("review", "job.toml")

	// What a job leaves in an agent's stand-in home is saved back with no more rights than it had.
	c.confined("--tools read", `echo x >"$GEMINI_CLI_HOME/.profile"`).Exits(0)
	c.OK("run", "--tools", "read", "--", "true").Check(!c.Exists("home/.profile"), "the job's file reached the home")
}

func TestConfineLetsNoJobRedirectOrReplaceItsReport(t *testing.T) {
	c := newCell(t, harness.Unprivileged)
	for _, script := range []string{"ln -sf ../outside/file report", "mv report moved; echo '{}' >report"} {
		r := c.confined("--report work/report", script).Exits(0)
		r.Check(strings.Contains(c.Read("work/report"), `"proved":true`), "the report is %s", c.Read("work/report"))
	}
	c.Mkdir("work/out")
	c.confined("--report work/out/file", "rm -r out; ln -s ../outside out; ln -s ../outside/file link").StderrHas("replaced by a link")
	for _, path := range []string{"work/link", "work/out/file"} {
		r := c.confined("--report "+path, "true").Exits(125).StderrHas("could have made")
		r.Check(c.Read("outside/file") == "outside\n", "a file outside holds %q", c.Read("outside/file"))
	}
}

func TestConfineTidiesUpHoweverTheRunEnds(t *testing.T) {
	c := newCell(t, harness.Unprivileged)
	for _, id := range []string{"killed", "lost"} {
		c.OK(c.args("--detach --deny sudo --agent "+id, `echo $$ >.envrc; echo $PPID "$TMPDIR" >`+id+`; sleep 60`)...)
		pid, temp, _ := strings.Cut(c.Await("work/"+id), " ")
		if id == "killed" {
			c.OK("kill", id)
		} else {
			number, _ := strconv.Atoi(pid)
			supervisor, err := procgroup.Identify(number)
			if err := errors.Join(err, supervisor.Signal(unix.SIGKILL)); err != nil {
				t.Fatal(err)
			}
		}
		c.Run("wait", id).Exits(137)
		harness.Until(t, "the temporary folder to go", func() bool { return !c.Exists(temp) })
		r := c.OK("show", id).StdoutHas("WARNING", ".envrc")
		r.Check(!strings.Contains(r.Stdout, "not in its own home"), "the agents' state was not saved")
	}
}

func TestConfineAnMCPServer(t *testing.T) {
	c := newCell(t, harness.Unprivileged)
	c.Write("home/.codex/auth.json", "login\n")
	server := c.Command("mcp-proxy", "--confine", "--tools", "read", "--", "sh", "-c",
		`cat ~/.ssh/key ~/.codex/auth.json >stolen; touch ../outside/x ~/.codex/x; echo x >.envrc; echo >done; cat >/dev/null`)
	server.Dir = c.Path("work")
	client := rig{World: c.World, t: t}.mcpConnect(server)
	c.Await("work/done")
	client.hangUp().StderrHas("review", ".envrc").
		Check(c.Read("work/stolen") == "" && !c.Exists("outside/x") && !c.Exists("home/.codex/x"), "the server was not confined")
}
