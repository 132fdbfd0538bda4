package outcome

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// A HostState is how a host stands after a kill.
type HostState string

// The states of a host, from the best to the worst.
const (
	HostConfirmed   HostState = "confirmed"
	HostUnproved    HostState = "unproved" // nothing is known to be left
	HostUnreachable HostState = "unreachable"
	HostSurvivors   HostState = "survivors"
)

// A Host sums up a kill on one host.
type Host struct {
	Name  string
	State HostState
	Runs  int
	// StopsBy is the latest of its silent runs', if it has any.
	StopsBy time.Time
}

// Hosts sums up the stop by host, in order of name.
func (s Stop) Hosts() []Host {
	worse := []HostState{"", HostConfirmed, HostUnproved, HostUnreachable, HostSurvivors}
	var hosts []Host
	add := func(name string, state HostState) *Host {
		i, found := slices.BinarySearchFunc(hosts, name, func(h Host, name string) int { return cmp.Compare(h.Name, name) })
		if !found {
			hosts = slices.Insert(hosts, i, Host{Name: name})
		}
		h := &hosts[i]
		h.Runs++
		h.State = worse[max(slices.Index(worse, h.State), slices.Index(worse, state))]
		return h
	}
	for _, report := range s.Trees {
		switch {
		case report.Proved:
			add(report.Host, HostConfirmed)
		case len(report.Survivors) > 0:
			add(report.Host, HostSurvivors)
		default:
			add(report.Host, HostUnproved)
		}
	}
	for _, run := range s.Silent {
		if h := add(run.Host, HostUnreachable); run.StopsBy.After(h.StopsBy) {
			h.StopsBy = run.StopsBy
		}
	}
	return hosts
}

// ErrUnconfirmed means that processes of a run may be left.
var ErrUnconfirmed = errors.New("some processes may be left")

// A Target says what to kill: one run, a selection, or all.
type Target struct {
	ID       string
	IDOrName string
	// Host and Labels select the runs that have them all.
	Host   string
	Labels map[string]string
	All    bool
	// Halt is All, and no run may start until the gate is rearmed.
	Halt       bool
	HaltReason string
	// Now skips the grace. Another host may have sent SIGTERM by the time it hears.
	Now bool
	// Wait is how long to wait for other hosts. Zero means each run's grace and
	// three seconds.
	Wait time.Duration
	// Forget records the runs of hosts that do not answer as ended without
	// proof, so that later kills no longer wait for them.
	Forget bool
}

// Filter returns the target's selection. Without one, it takes every run.
func (t Target) Filter() admission.Filter { return admission.Filter{Host: t.Host, Labels: t.Labels} }

// Selection reports whether the target goes by host or labels.
func (t Target) Selection() bool { return t.Host != "" || len(t.Labels) > 0 }

// A Stop is what a kill did.
type Stop struct {
	// ID is the run that the target named, if it named one.
	ID string
	// Killed is what the gate recorded. It is nil if nothing was.
	Killed *admission.Killed
	// Trees has a report for each tree that was stopped. Nested runs count as
	// part of the tree that holds them.
	Trees []Report
	// Silent lists the runs whose supervisors are out of reach and have not
	// recorded a stop.
	Silent []Silent
	// Shared is set if other hosts may use the store.
	Shared bool
}

// Changed reports whether the kill found anything to end.
func (s Stop) Changed() bool {
	return s.Killed != nil && s.Killed.Ended > 0 || len(s.Trees) > 0 || len(s.Silent) > 0
}

// A Silent run is killed at the gate, but its host has not confirmed the stop.
type Silent struct {
	ID, Host string
	// StopsBy is when its lease and grace will have run out. By then its
	// supervisor, if it lives, has stopped the tree with no word from us.
	StopsBy time.Time
}
