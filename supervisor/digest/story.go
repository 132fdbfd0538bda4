package digest

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// A Story is what one run and its descendants did. An agent wrote much of its
// text, which may hold secrets: show it only to an operator, and only as text.
type Story struct {
	Run Run `json:"run"`
	// Ending says how it ended, or that it has not, in words that follow its name.
	Ending string `json:"ending"`
	Binding
	// Recorded is false if the run itself keeps no arguments. Pruned is true if its records are gone.
	Recorded bool `json:"recorded"`
	Pruned   bool `json:"pruned,omitzero"`

	// These include the descendants'. Calls counts the allowed tool calls, and
	// Denied the calls of any kind that were not let through.
	Calls  int64           `json:"calls"`
	Failed int64           `json:"failed"`
	Denied int64           `json:"denied"`
	Spend  admission.Money `json:"spend_usd"`
	Bill   admission.Bill  `json:"bill"`

	// These have the most frequent first. Files are those that a tool named: a command may change others.
	Changed     []Mention `json:"files_changed"`
	Read        []Mention `json:"files_read"`
	Hosts       []Mention `json:"hosts"`
	DeniedHosts []Mention `json:"hosts_denied"`
	Programs    []Mention `json:"programs"`

	Attention []Finding `json:"attention"`
	Nested    []Run     `json:"nested"`
	// Denials has the gate's counts. Unlisted is how many of those denials were
	// only counted, and so are in no step.
	Denials  []Denial `json:"denials"`
	Unlisted int64    `json:"denials_unlisted,omitzero"`
	Steps    []*Step  `json:"steps"`
}

// A Mention counts the steps that name one file, host or program.
type Mention struct {
	Name  string `json:"name"`
	Count int64  `json:"count"`
}

// Tell returns the story of the run with that id. It reads all of its records.
func Tell(ctx context.Context, gate *admission.Gate, id string) (*Story, error) {
	t := newTeller(id)
	if err := gate.Operator().Entries(ctx, id, t.add); err != nil {
		return nil, err
	}
	// Read second, so that it knows of every run that the records name.
	d, err := Make(ctx, gate, admission.Filter{Under: id})
	if err != nil {
		return nil, err
	}
	s := &Story{Pruned: !t.begun, Attention: d.Attention, Denials: d.Denials, Unlisted: max(0, d.Denied-t.denials), Steps: t.steps}
	s.Bill.Models = d.Models
	runs := map[string]Run{}
	for _, run := range d.Runs {
		runs[run.ID] = run
		s.Bill.Metered, s.Bill.Gap = s.Bill.Metered || run.Metered, cmp.Or(s.Bill.Gap, run.Gap)
		if run.ID != id {
			s.Nested = append(s.Nested, run)
		}
	}
	slices.SortStableFunc(s.Nested, func(a, b Run) int { return a.CreatedAt.Compare(b.CreatedAt) })
	s.Run, s.Ending = runs[id], runs[id].Condition.Text
	if s.Bill.Metered && !s.Run.Metered {
		s.Bill.Gap = cmp.Or(s.Bill.Gap, "the run's own model requests, outside its nested runs")
	}
	t.conclude(runs, d.Waiting)
	s.count()
	return s, s.readLimits(ctx, gate)
}

func (s *Story) readLimits(ctx context.Context, gate *admission.Gate) error {
	run, err := gate.Run(ctx, s.Run.ID)
	if err != nil {
		return err
	}
	s.Calls, s.Spend = run.Calls, run.Spend
	s.Binding, err = BindingOf(ctx, gate, run)
	s.Recorded = slices.ContainsFunc(s.Policies, func(p RunPolicy) bool { return p.Policy.Record })
	return err
}

func (s *Story) count() {
	changed, read, hosts, deniedHosts, programs := mentions{}, mentions{}, mentions{}, mentions{}, mentions{}
	s.Denied = s.Unlisted
	for _, step := range s.Steps {
		switch {
		case step.Status.Denial():
			s.Denied++
			deniedHosts.add(step.Dest)
		case step.Status == Errored:
			s.Failed++
			hosts.add(step.Dest)
		case step.Status.ran():
			hosts.add(step.Dest)
			if step.Kind == StartStep {
				programs.add(step.Tool)
			} else if step.changes {
				changed.add(step.Files...)
			} else {
				read.add(step.Files...)
			}
		}
	}
	s.Changed, s.Read, s.Programs = changed.ranked(), read.ranked(), programs.ranked()
	s.Hosts, s.DeniedHosts = hosts.ranked(), deniedHosts.ranked()
}

type mentions map[string]int64

func (m mentions) add(names ...string) {
	for _, name := range names {
		if name != "" {
			m[name]++
		}
	}
}

func (m mentions) ranked() []Mention {
	list := make([]Mention, 0, len(m))
	for name, count := range m {
		list = append(list, Mention{name, count})
	}
	slices.SortFunc(list, func(a, b Mention) int { return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.Name, b.Name)) })
	return list
}
