package acceptance_test

import (
	"runtime"
	"strings"
	"testing"
)

// activated begins a command as a service manager does, naming the process
// that it is about to execute.
const activated = `export LISTEN_PID=$$ WATCHDOG_PID=$$; exec `

func TestVariablesThatNamedDeadboltNameTheCommand(t *testing.T) {
	under(t, allSettings, func(_ *testing.T, r rig) {
		const compare = `sh -c 'echo $((LISTEN_PID == $$)) $((WATCHDOG_PID == $$))'`
		r.Sh(activated + r.line("") + compare).Exits(0).StdoutIs("1 1\n")
		r.Sh(activated + r.line("") + "deadbolt run -- " + compare).Exits(0).StdoutIs("1 1\n")
		r.Sh(`export LISTEN_PID=$$ WATCHDOG_PID=1; exec ` + r.line("") + `sh -c 'echo $((LISTEN_PID == $$)) $WATCHDOG_PID'`).StdoutIs("1 1\n")
	})
}

// Such a command is started through a helper, which must leave no trace.
func TestAnActivatedCommandCannotTell(t *testing.T) {
	under(t, eachContainment, func(_ *testing.T, r rig) {
		probe := `echo "$0" "$@"; pwd; umask; ulimit -S -a; ls /dev/fd/; env | grep -av -e ^DEADBOLT_ -e ^_= -e _PID= | LC_ALL=C sort`
		if runtime.GOOS == "linux" {
			probe += `; exec grep -E "^Sig(Blk|Ign|Pnd)" /proc/self/status`
		}
		const surroundings = `trap '' HUP INT; ulimit -S -n 123; exec 3</dev/null 7>&1; export ODD="$(printf 'a\377\nb')" GOMAXPROCS=3; `
		command := `sh -c '` + probe + `' name '' "$ODD"`
		bare := r.Sh(surroundings + activated + command).Exits(0)
		r.Sh(surroundings + activated + r.line("--quiet") + command).Exits(0).StdoutIs(bare.Stdout).StderrIs("")
	})
}

func TestAnActivatedCommandFailsToStartAsAnyOther(t *testing.T) {
	r := newRig(t)
	r.Write("unexecutable", "")
	r.Sh(`printf '#!/no/such\n' >orphaned; echo 'echo plain $((LISTEN_PID == $$))' >plain; chmod +x orphaned plain`).Exits(0)
	r.Sh(activated + r.line("") + "./unexecutable").Exits(126).StderrHas("permission denied")
	r.Sh(activated + r.line("") + "./orphaned").Exits(127).StderrHas("interpreter")
	r.Sh(activated + r.line("") + "./plain").Exits(0).StdoutIs("plain 1\n")
}

func TestAnActivatedCommandGetsItsUserAndFolder(t *testing.T) {
	under(t, []setting{{"root", "subreaper"}}, func(_ *testing.T, r rig) {
		command := r.line("--user nobody --cwd /usr") + `sh -c 'id; pwd; echo $((LISTEN_PID == $$))'`
		plain := r.Sh(command).Exits(0).StdoutHas("(nobody)", "/usr\n0\n")
		r.Sh(activated + command).Exits(0).StdoutIs(strings.TrimSuffix(plain.Stdout, "0\n") + "1\n")
	})
}
