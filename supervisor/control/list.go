package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/recorder"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// States that a run has only because of its processes. The rest are the gate's.
const (
	// StateStopping is a run that is over but whose tree is not yet gone.
	StateStopping admission.State = "stopping"
	// StateUnconfirmed is a run that is over, with survivors or on a host that
	// has not said so.
	StateUnconfirmed admission.State = "unconfirmed"
	// StateLost is a run whose guard and supervisor both died.
	StateLost admission.State = "lost"
)

// A Status is a run together with its processes.
type Status struct {
	ID     string            `json:"agent_id"`
	Name   string            `json:"name"`
	Host   string            `json:"host"`
	Labels map[string]string `json:"labels"`
	Parent string            `json:"parent_id"`
	State  admission.State   `json:"state"`
	Reason string            `json:"reason"` // once it is over
	// Unreadable says why the store's row of the run could not be read in full.
	Unreadable string `json:"unreadable,omitzero"`

	CreatedAt time.Time `json:"created_at"`
	Deadline  time.Time `json:"deadline,omitzero"`
	EndedAt   time.Time `json:"ended_at,omitzero"`

	Calls    int64            `json:"calls"`
	MaxCalls *int64           `json:"max_calls"`
	Spend    admission.Money  `json:"spend_usd"`
	SpendCap *admission.Money `json:"spend_cap_usd"`
	// Bill is the part of Spend that the run's own model requests have cost.
	admission.Bill

	Circumstances

	Containment procgroup.Containment `json:"containment"`
	// CPU and Memory add up Processes, which include those of nested runs.
	CPU       float64         `json:"cpu_seconds"`
	Memory    uint64          `json:"memory_bytes"`
	Processes []ProcessStatus `json:"processes"`
	// Report is set once the run's tree has been stopped.
	Report *outcome.Report `json:"report,omitzero"`
}

// A ProcessStatus is one process of a run. Its name is made safe to print. Its
// arguments are left out, because secrets from the environment end up in them.
type ProcessStatus struct {
	PID    int     `json:"pid"`
	Parent int     `json:"parent"`
	Depth  int     `json:"depth"` // in the run's tree, from zero
	Name   string  `json:"name"`
	CPU    float64 `json:"cpu_seconds"`
	Memory uint64  `json:"memory_bytes"`
	// Unmeasured is set if CPU and Memory cannot be read, and are left at zero.
	Unmeasured bool `json:"unmeasured,omitzero"`
}

// List returns the selected runs, oldest first. Each process comes after its parent.
// If only some trees cannot be looked up, it returns the runs with an error that names those.
func List(ctx context.Context, gate *admission.Gate, filter admission.Filter) ([]Status, error) {
	entries, closed, unreadable := recorder.ListTrees(ctx, gate)
	runs, err := gate.Runs(ctx, filter)
	if err != nil {
		return nil, err
	}
	trees := map[string][]registry.Entry{}
	for _, e := range entries {
		trees[e.Run] = append(trees[e.Run], e)
	}
	// A tree with survivors, or one that only follows its run, may outlive it.
	for id := range trees {
		at, listed := findRun(runs, id)
		if listed || filter.Under != "" {
			continue
		}
		run, err := gate.Run(ctx, id)
		if err == nil && selects(filter, run.Host, run.Labels) {
			runs = slices.Insert(runs, at, run)
		} else if err != nil && !errors.Is(err, admission.ErrNotFound) {
			unreadable = errors.Join(unreadable, fmt.Errorf("run %s has processes, but cannot be listed: %w", id, err))
		}
	}
	recorder.SupplyOutcomes(runs, closed)
	table, err := procgroup.ReadTable()
	if err != nil {
		return nil, err
	}
	statuses, err := describeAll(ctx, gate, runs, trees, table)
	slices.SortStableFunc(statuses, func(a, b Status) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return statuses, cmp.Or(err, unreadable)
}

// Describe returns the status of each of runs, without its processes. It replaces
// those of runs that it has to read again.
func Describe(ctx context.Context, gate *admission.Gate, runs []admission.Run) ([]Status, error) {
	return describeAll(ctx, gate, runs, nil, nil)
}

func describeAll(
	ctx context.Context, gate *admission.Gate, runs []admission.Run, trees map[string][]registry.Entry, table *procgroup.Table,
) ([]Status, error) {
	ids := make([]string, len(runs))
	for i, run := range runs {
		ids[i] = run.ID
	}
	bills, err := gate.Operator().BillsOf(ctx, ids)
	if err != nil {
		return nil, err
	}
	statuses := make([]Status, len(runs))
	for i, run := range runs {
		statuses[i] = describe(run, trees[run.ID], table)
		// Its supervisor may have recorded the end, and left, since runs was read.
		if statuses[i].State == StateLost && run.Outcome == nil {
			latest, err := gate.Run(ctx, run.ID)
			if err == nil && latest.Outcome != nil {
				runs[i], statuses[i] = latest, describe(latest, nil, table)
			}
		}
		statuses[i].Bill = bills[run.ID]
	}
	relate(ctx, gate, statuses)
	return statuses, nil
}

func describe(run admission.Run, trees []registry.Entry, table *procgroup.Table) Status {
	s := Status{
		ID: run.ID, Name: run.Name, Host: run.Host, Labels: run.Labels, Parent: run.Parent, State: run.State, Reason: run.Reason,
		CreatedAt: run.CreatedAt, Deadline: run.Deadline, EndedAt: run.EndedAt, Unreadable: run.Unreadable,
		Calls: run.Calls, MaxCalls: run.Policy.MaxCalls, Spend: run.Spend, SpendCap: run.Policy.SpendCap,
	}
	owner, supervised := supervisorOf(run)
	s.Circumstances = circumstancesOf(run, owner)
	if run.Outcome != nil {
		report, err := outcome.DecodeReport(run.Outcome)
		if err == nil {
			s.Report, s.Containment, s.Reason = &report, report.Containment, string(report.Reason)
		}
		if len(report.Survivors) > 0 || err != nil && supervised {
			s.State = StateUnconfirmed
		}
	} else if supervised && !slices.ContainsFunc(trees, func(e registry.Entry) bool { return !e.Attached }) {
		trees = append(trees, owner)
	}
	over := !run.Live() && run.State != admission.StateUnreadable
	for _, e := range trees {
		s.Containment = cmp.Or(s.Containment, e.Tree.Containment)
		if e.Foreign() {
			if over {
				s.State = StateUnconfirmed
			}
			continue
		}
		lost := (table == nil || !table.Alive(e.Supervisor)) && e.Lost()
		if lost && (!e.Attached || over) {
			s.State = StateLost
		} else if over && s.State != StateLost {
			s.State = StateStopping
		}
		if table != nil {
			s.addProcesses(table.Processes(e.Tree))
		}
	}
	return s
}

func (s *Status) addProcesses(processes []procgroup.Process) {
	depths := make(map[int]int, len(processes))
	for _, p := range processes {
		depths[p.PID] = depths[p.Parent] + 1
		cpu, cpuErr := p.CPUTime()
		memory, memoryErr := p.ResidentSize()
		err := errors.Join(cpuErr, memoryErr)
		if errors.Is(err, os.ErrProcessDone) {
			continue
		}
		s.Processes = append(s.Processes, ProcessStatus{
			PID: p.PID, Parent: p.Parent, Depth: depths[p.PID] - 1, Name: admission.Printable(p.FullName()),
			CPU: cpu.Seconds(), Memory: memory, Unmeasured: err != nil,
		})
		s.CPU += cpu.Seconds()
		s.Memory += memory
	}
}
