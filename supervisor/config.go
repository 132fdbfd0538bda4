package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// Defaults for the zero values of [Config].
const (
	DefaultGrace          = 2 * time.Second
	DefaultLeaseTTL       = time.Minute
	DefaultHealthInterval = 10 * time.Second
	DefaultOnStopTimeout  = 30 * time.Second
)

// NoGrace is the [Config.Grace] that kills without asking first.
const NoGrace time.Duration = -1

// Config describes a run. Only Command is required.
type Config struct {
	// Command is run without a shell, found through PATH.
	Command []string
	// Dir is the working directory. Empty means this process's.
	Dir string
	// Env is the environment to start from; nil means this process's. The
	// operator's DEADBOLT_ variables are removed from it.
	Env []string
	// ClearEnv starts from an empty environment instead.
	ClearEnv bool
	// SetEnv holds NAME=value pairs that are added last.
	SetEnv []string
	// NoRunEnv leaves out DEADBOLT_AGENT, DEADBOLT_SOCK and
	// DEADBOLT_ADMISSION_TOKEN, by which the command would reach its gate.
	NoRunEnv bool
	// The command's standard streams. Nil means the null device.
	Stdin, Stdout, Stderr *os.File
	// CutInput says that Stdin is a Unix stream socket, which must stay open until
	// the run has ended. When a stop begins, and before any signal, it is shut and
	// what the command has not read is thrown away.
	CutInput bool
	// User is the name or number of the user to run as, which takes root. The
	// command then has no controlling terminal.
	User string

	// Confine makes the limits hold against the command's own code. It can then write
	// only to Dir, a temporary folder, build caches and its agent's state, and
	// reach neither the store, the user's credentials nor any other process.
	// The launch fails on a host that cannot do all that. It needs Linux 6.12.
	Confine bool
	// Write adds writable files and folders, Hide unreadable ones, and Read opens
	// hidden ones for reading. Each must exist. A relative path starts at this
	// process's folder.
	Write, Read, Hide []string
	// ReadOnly keeps a confined command from writing to Dir.
	ReadOnly bool
	// Watch adds to the files whose change by a confined command is reported, such
	// as those from which the next run will take its limits.
	Watch []string

	// Store is where the run is recorded. The zero value means the store of the
	// run that this process is inside, or else that of the environment. Inside
	// a run on the same store, the new run is that run's child.
	Store admission.Paths
	// ID is generated if empty. A live run that nobody owns is adopted.
	ID string
	// Name is a label that later runs may reuse.
	Name string
	// Labels let operators select runs. A child run inherits its parent's.
	Labels map[string]string
	// Singleton refuses the launch while another run of that Name is live, on any host of the store.
	Singleton bool
	// FailOn turns a status of 0 into [outcome.ExitFailOn].
	FailOn FailOn
	Policy admission.Policy
	// Meter says whether requests to language models are charged to the run.
	Meter Metering
	// ModelPrices names a JSON file of prices that come before the meter's own.
	ModelPrices string
	// Tool, if set, is what each start of the command must be admitted as. Clipping
	// it stops the run.
	Tool string
	// Hooks names a coding agent that Command starts, which is then gated even with no
	// policy. With one, every agent in the tree is, unless this is [NoHooks]. An agent
	// calls this program's file for each tool, and is answered before main runs.
	Hooks hook.Host
	// Notice, if set, is told which calls of an agent are gated, once its hook is heard.
	Notice func(line string)
	// ApprovalWait is how long a call that needs approval is held for one. So is
	// a start of the command.
	ApprovalWait time.Duration
	// OnRequest is a shell command, run for each new request for approval with
	// its summary as JSON on standard input.
	OnRequest string

	// Attach follows the existing run ID without owning it: the tree stops when
	// the run ends, but the run is neither renewed nor closed. It implies NoRunEnv.
	Attach bool
	// Sidecar, with Attach, follows the run through a sidecar, not the store.
	Sidecar *Sidecar

	// Deadline, if set, stops the run. Time asleep counts towards it, and
	// setting the clock back adds nothing.
	Deadline time.Time
	// Grace is the time between SIGTERM and SIGKILL.
	Grace time.Duration
	// LeaseTTL is how long the run outlives its last renewal.
	LeaseTTL time.Duration
	Health   Health
	// IdleTimeout, if set, stops a tree that makes no progress for that long.
	IdleTimeout time.Duration
	Restart     Restart
	// MaxMemory, in bytes, and MaxProcesses, if set, kill a tree that is seen to have more.
	MaxMemory    int64
	MaxProcesses int
	// Containment, if set, is demanded. Otherwise the strongest is used.
	Containment procgroup.Containment

	// OnStop is a shell command, run once the tree is gone with the report on
	// standard input, as this user and in this directory.
	OnStop string
	// OnStopTimeout limits OnStop, and how long a stop waits beyond the grace for
	// that of a nested run, which is 30 s at most.
	OnStopTimeout time.Duration
	// Report, if set, receives the report as one line of JSON, even if this
	// process is gone by then.
	Report *os.File

	// Detach makes the run independent of this process and its terminal. Its
	// output goes to a log; see control.Logs.
	Detach bool
	// DieWithParent stops the run when the process that started this one dies.
	DieWithParent bool
	// Dedicated says that this process exists only for this run and starts no
	// other children. It then relays signals and job control, lets go of the
	// descriptors that it passes on, and may be the guard itself.
	Dedicated bool
	// OpensGate says that a dedicated process writes to the store too, so that
	// Ctrl-Z must wait for its commits.
	OpensGate bool
}

// Sidecar is the address of a sidecar and a secret for it, as in a sidecar.Client.
type Sidecar struct{ Address, Token, AdmissionToken string }

// Health is a check that must pass for the lease to be renewed.
type Health struct {
	// Command is a shell command that must exit 0. It runs as the job does.
	Command string
	// URL must answer a GET with a status below 400.
	URL string
	// Interval is the time between checks, and Timeout the limit of each. Both
	// are cut to a third of the lease, so that one failure never ends a run.
	Interval, Timeout time.Duration
	// StartPeriod is how long after each start failures do not count, unless a
	// check has already passed.
	StartPeriod time.Duration
}

// Restart says when a command that ended by itself is started again.
type Restart struct {
	// OnFailure restarts after a status other than 0, and Always after any.
	OnFailure, Always bool
	// Limit, if not zero, is the most restarts after the first try.
	Limit int
}

// FailOn says what makes a run fail although its command succeeded. Each covers
// all its attempts and its descendants.
type FailOn struct {
	// Denied is a call that was not let through, and Limit a spend cap or a limit of calls
	// that was reached, or a descendant stopped at its deadline, as idle, or for its size.
	Denied, Limit bool
}

// complete fills in the defaults.
func (c *Config) complete() {
	c.Grace = max(0, cmp.Or(c.Grace, DefaultGrace))
	c.LeaseTTL = cmp.Or(c.LeaseTTL, DefaultLeaseTTL)
	c.OnStopTimeout = cmp.Or(c.OnStopTimeout, DefaultOnStopTimeout)
	c.Health.Interval = min(cmp.Or(c.Health.Interval, DefaultHealthInterval), c.LeaseTTL/3)
	c.Health.Timeout = min(cmp.Or(c.Health.Timeout, DefaultHealthInterval), c.LeaseTTL/3)
	c.NoRunEnv = c.NoRunEnv || c.Attach
}

// Validate refuses what is malformed, and what would be without effect. It looks
// at no store, and [Start] calls it too.
func (c Config) Validate() error {
	if err := cmp.Or(c.checkAgent(), c.checkDurations(), c.checkConfinement(), c.checkMeter()); err != nil {
		return err
	}
	switch {
	case c.LeaseTTL != 0 && (c.LeaseTTL < time.Second || c.LeaseTTL > 24*time.Hour):
		return fmt.Errorf("a lease of %v is out of range: use 1s to 24h", c.LeaseTTL)
	case !c.Deadline.IsZero() && !c.Deadline.After(time.Now()):
		return fmt.Errorf("the deadline %s has passed: give a later one", c.Deadline.Format(time.RFC3339))
	case time.Until(c.Deadline) > longestDuration:
		return fmt.Errorf("the deadline %s is more than ten years away: a bare number is seconds from now, so give a time as RFC 3339",
			c.Deadline.Format(time.RFC3339))
	case c.MaxMemory != 0 && c.MaxMemory < 1<<20:
		return fmt.Errorf("a limit of %d bytes of memory is less than 1 MiB: give a size with its unit, such as 512M", c.MaxMemory)
	case c.MaxProcesses < 0:
		return fmt.Errorf("a limit of %d processes is negative: give 1 or more", c.MaxProcesses)
	case c.Restart.Limit < 0 || c.Restart.Limit > 0 && !protocol.Restart(c.Restart).Enabled():
		return fmt.Errorf("a limit of %d restarts limits nothing: give one above 0, with OnFailure or Always", c.Restart.Limit)
	case c.Attach && (!c.Policy.IsZero() || c.Name != "" || len(c.Labels) > 0):
		return errors.New("a run that is only attached to keeps its own policy, name and labels: set them where it is made")
	case c.Health.Command != "" && c.Health.URL != "":
		return errors.New("a run has one health check: give a command or a URL, not both")
	case c.Health.Command == "" && c.Health.URL == "" && c.Health != Health{}:
		return errors.New("there is no health check to time: give --health-cmd or --health-url")
	case c.Policy.Dest == nil && len(c.Policy.OfflineTools) > 0:
		return errors.New("--offline-tools limits nothing without --dest; to allow no destination, add --dest ''")
	case c.Singleton && c.Name == "":
		return errors.New("--singleton allows one live run of a name: give it with --name")
	case c.Attach && c.FailOn != FailOn{}:
		return errors.New("a run that is only attached to has calls that are not this command's, so it cannot fail on them")
	case c.Detach && c.DieWithParent:
		return errors.New("a detached run outlives whatever started it: give --detach or --die-with-parent, not both")
	case c.Attach && c.ID == "":
		return errors.New("there is no run to attach to: give its id")
	case c.Sidecar != nil && c.OnRequest != "":
		return errors.New("a sidecar does not show its requests, so there is nothing to notify of")
	case c.Sidecar != nil && !c.Attach:
		return errors.New("a sidecar's runs can only be attached to")
	}
	if c.Health.URL != "" {
		u, err := url.Parse(c.Health.URL)
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return errors.New("the health URL is not valid: give one such as http://127.0.0.1:8080/health")
		}
	}
	for _, token := range []struct{ what, value string }{{"id", c.ID}, {"name", c.Name}, {"tool", c.Tool}} {
		if token.value != "" && !admission.ValidToken(token.value) {
			return fmt.Errorf("the %s %.140q is not valid: use 1 to 128 of A-Z a-z 0-9 _ . : / -", token.what, token.value)
		}
	}
	return c.Policy.Validate()
}

// longestDuration is beyond any real limit, and well short of a Unix time that was
// taken for a number of seconds.
const longestDuration = 3653 * 24 * time.Hour

func (c Config) checkDurations() error {
	if c.Grace == NoGrace {
		c.Grace = 0
	}
	for what, d := range map[string]time.Duration{
		"grace": c.Grace, "approval wait": c.ApprovalWait, "idle timeout": c.IdleTimeout, "on-stop timeout": c.OnStopTimeout,
		"health interval": c.Health.Interval, "health timeout": c.Health.Timeout, "health start period": c.Health.StartPeriod,
	} {
		if d < 0 || d > longestDuration {
			return fmt.Errorf("the %s of %v is out of range: use 0 to ten years", what, d)
		}
	}
	return nil
}
