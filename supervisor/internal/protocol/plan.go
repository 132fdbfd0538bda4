package protocol

import (
	"os"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/places"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A Plan is a run with everything checked and looked up, so that the guard and
// the supervisor act on the same facts. Fields without a comment are those of
// supervisor.Config, with their defaults filled in.
type Plan struct {
	ID, Name     string
	Labels       map[string]string
	Policy       admission.Policy
	Tool         string
	ApprovalWait time.Duration
	OnRequest    string

	Store admission.Paths
	// StoreKey and Shared describe the store even where Store is withheld.
	StoreKey string
	Shared   bool
	// Enclosing is the gate socket of the run that this one is nested in.
	Enclosing string
	// StartsChecked says that the kernel already reports that run's starts, and so ours.
	StartsChecked bool
	Attach        bool
	Sidecar       *Sidecar

	// Meter is nil unless the run is metered, as it must be if it is InsideMetered.
	Meter         *Meter
	InsideMetered bool

	// Exec is the job. See also JobCommand.
	Exec                  procgroup.Command
	NoRunEnv, CutInput    bool
	Stdin, Stdout, Stderr *os.File `json:"-"`
	Detach                bool
	LogDir                string

	// AgentHosts are those that a confined job reaches without their being listed.
	AgentHosts []string
	// InstalledAgents reach their own hosts likewise, if the job starts them.
	InstalledAgents []hook.Host

	Until                        Deadline
	Grace, LeaseTTL, IdleTimeout time.Duration
	MaxMemory                    int64
	MaxProcesses                 int
	Health                       Health
	Restart                      Restart
	Singleton                    bool
	FailOn                       FailOn
	// Watched says that a person may be at the caller's terminal.
	Watched bool

	// Agents, if set, gives the hook to the job's coding agents. With NeedHooks, one
	// that goes without stops the run.
	Agents    *agents.Setup
	NeedHooks bool
	// HooksSpared says that they go without only because the run has no policy yet.
	HooksSpared bool

	OnStop        string
	OnStopTimeout time.Duration
	// Temp is a confined job's temporary folder, which is removed at the end.
	Temp string
	// Watch knows the files that a confined job can change, and that run outside it.
	Watch *places.Watch
	// OperatorEnv is the environment of OnStop and OnRequest.
	OperatorEnv []string
	Report      *os.File `json:"-"`
	ReportFD    int      // zero for none
	ReportPath  string   // empty unless it is a file of its own

	// Guard and Collects, which says that orphans fall to it, are set by the guard.
	Guard    procgroup.Identity
	Collects bool
}

// Sidecar is supervisor.Sidecar.
type Sidecar struct{ Address, Token, AdmissionToken string }

// Health is supervisor.Health.
type Health struct {
	Command, URL                   string
	Interval, Timeout, StartPeriod time.Duration
}

// Restart is supervisor.Restart.
type Restart struct {
	OnFailure, Always bool
	Limit             int
}

// FailOn is supervisor.FailOn.
type FailOn struct{ Denied, Limit bool }

// Enabled reports whether the command may be started more than once.
func (r Restart) Enabled() bool { return r.OnFailure || r.Always }

// Confinement returns what confines the job, or nil.
func (p *Plan) Confinement() *confine.Spec { return p.Exec.Step.Confine }

// NewReport returns the report of a run of which nothing is known yet.
func (p *Plan) NewReport() outcome.Report {
	return outcome.Report{ID: p.ID, Name: p.Name, Host: registry.Host()}
}

// Client returns a client of the sidecar.
func (s *Sidecar) Client() *sidecar.Client {
	return &sidecar.Client{Address: s.Address, Token: s.Token, AdmissionToken: s.AdmissionToken}
}

// Entry returns the registry's entry for p, as it is before the tree starts.
func (p *Plan) Entry(supervisor procgroup.Identity) registry.Entry {
	e := registry.Entry{
		Store: p.StoreKey, Shared: p.Shared, Host: registry.Host(), Run: p.ID, Name: p.Name, Labels: p.Labels,
		Attached: p.Attach, OnStop: p.OnStop != "", Lent: p.Exec.User != nil,
		Grace: p.Grace.Milliseconds(), Guard: p.Guard, Supervisor: supervisor,
		Tree: procgroup.Handle{Containment: procgroup.Group, Keepers: []procgroup.Identity{supervisor}},
	}
	e.Limits = outcome.Limits{
		IdleSeconds: p.IdleTimeout.Seconds(), MaxMemory: p.MaxMemory, MaxProcesses: p.MaxProcesses,
		Confined: p.Confinement() != nil, HealthCheck: p.Health.Command != "" || p.Health.URL != "",
	}
	if p.Collects {
		e.Tree.Containment, e.Tree.Keepers = procgroup.Subreaper, append(e.Tree.Keepers, p.Guard)
	}
	return e
}

// OwnSession reports whether the command is kept from our terminal. Another
// user's command could type into our shell through it.
func (p *Plan) OwnSession() bool { return p.Detach || p.Exec.User != nil }
