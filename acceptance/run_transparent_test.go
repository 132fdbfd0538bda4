package acceptance_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
)

// Each case runs a probe twice, with and without deadbolt, in the same
// surroundings. The probe must not be able to tell.
func TestTheCommandCannotTell(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, surroundings, probe string
		linuxOnly                 bool
	}{
		{name: "inherited descriptors",
			surroundings: `echo in >input; exec 3>&1 4<input 7>&1 9>&1`,
			probe:        `sh -c 'for fd in 3 7 9; do echo to $fd >&$fd; done; cat <&4'`},
		{name: "no other descriptors", surroundings: `exec 5</dev/null`, probe: `ls /dev/fd/`},
		{name: "descriptor flags", linuxOnly: true,
			surroundings: `mkfifo pipe; exec <>pipe 3<>pipe; rm pipe`,
			probe:        `grep flags /proc/self/fdinfo/0 /proc/self/fdinfo/1 /proc/self/fdinfo/3`},
		{name: "limits", surroundings: `ulimit -S -n 123; ulimit -S -c 0; ulimit -S -s 4096`, probe: `sh -c 'ulimit -S -a; ulimit -H -a'`},
		{name: "umask", surroundings: `umask 027`, probe: `sh -c umask`},
		{name: "priority", probe: `nice`, linuxOnly: true},
		{name: "working folder", surroundings: `mkdir -p real; ln -sf real link; cd link`, probe: `sh -c 'pwd; pwd -P'`},
		{name: "ignored signals", surroundings: `trap '' HUP INT`, probe: `sh -c 'kill -HUP $$; kill -INT $$; echo alive'`},
		{name: "signal masks", linuxOnly: true, probe: `grep -E '^Sig(Blk|Ign)' /proc/self/status`},
		{name: "broken pipe", probe: `sh -c '{ yes; echo $? >status; } | head -1; cat status'`},
		{name: "arguments that are not text", probe: `printf '[%s]' '' ' ' "$(printf 'a\377\376\n\033b')" '$HOME' '*' --`},
		{name: "long arguments", surroundings: `big=$(seq 15000)`, probe: `sh -c 'printf %s "$@" | cksum' sh "$big" "$big" "$big"`},
		{name: "its own name", probe: `sh -c 'echo $0'`},
		{name: "environment",
			surroundings: `export ODD="$(printf 'a\377=\n\tb')" EMPTY= GOMAXPROCS=3 GOGC=77`,
			probe:        `sh -c 'env | grep -av -e ^DEADBOLT_ -e ^_= -e ^SHLVL= | LC_ALL=C sort'`},
		{name: "shared file offset", surroundings: `seq 3 >input; exec <input`, probe: `sh -c 'read x; echo "$x"'; cat`},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.linuxOnly && runtime.GOOS != "linux" {
				t.Skip("needs Linux")
			}
			under(t, eachContainment, func(_ *testing.T, r rig) {
				bare := r.Sh(c.surroundings + "\n" + c.probe).Exits(0)
				bare.Check(bare.Stdout != "", "the probe prints nothing")
				r.Sh(c.surroundings + "\n" + r.line("--quiet") + c.probe).Exits(0).StdoutIs(bare.Stdout).StderrIs(bare.Stderr)
			})
		})
	}
}

func TestBytesPassThroughUnchanged(t *testing.T) {
	r := newRig(t)
	input := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)
	cmd := r.Command(r.run("", "cat")...)
	cmd.Stdin = bytes.NewReader(input)
	if output := r.Launch(cmd).Wait().Exits(0).Stdout; output != string(input) {
		t.Errorf("%d bytes came out differently from the %d that went in", len(output), len(input))
	}
}

// The process at the other end of a pipe sees its end when the command closes
// it, so no deadbolt process may keep a copy.
func TestClosingAStreamIsSeenAtTheOtherEnd(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		r.Sh(r.line("") + `sh -c 'exec >&- 3>&-; ` + awaitFile("eof") + `' 3>&1 | { cat; echo >eof; }`).Exits(0)
		r.Sh(`{ yes; echo >refused; } | ` + r.line("") + `sh -c 'exec <&-; ` + awaitFile("refused") + `'`).Exits(0)
	})
}

func TestTheRunsEnvironment(t *testing.T) {
	r := newRig(t)
	r.Setenv("DEADBOLT_TOKEN", "operator-secret")
	r.Setenv("DEADBOLT_ACTION_GRANTS", r.Path("grants"))
	r.Setenv("DEADBOLT_ADMISSION_TOKEN", "stale-secret")
	result := r.OK(r.run("--agent job", "env")...)
	ours := map[string]string{}
	for line := range strings.Lines(result.Stdout) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), "="); strings.HasPrefix(name, "DEADBOLT_") {
			ours[name] = value
		}
	}
	token := ours["DEADBOLT_ADMISSION_TOKEN"]
	result.Check(len(ours) == 3 && ours["DEADBOLT_AGENT"] == "job" && ours["DEADBOLT_SOCK"] != "" && token != "" && token != "stale-secret",
		"want only the run's id, socket and fresh credential, got %q", ours)
	result.Check(!r.Exists(ours["DEADBOLT_SOCK"]), "the run's socket outlived it")
	r.neverRecorded(token)
}

// neverRecorded checks that a secret is in neither the store nor the report.
func (r rig) neverRecorded(secret string) {
	r.t.Helper()
	for _, file := range []string{r.DB, r.DB + "-wal", r.Events, "report.json"} {
		if strings.Contains(r.Read(file), secret) {
			r.t.Errorf("%s holds the secret %q", file, secret)
		}
	}
}
