package digest

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
)

// A Line stands for one or more steps of a story.
type Line struct {
	// Steps are alike, in order. In a gap they are any that did not fit.
	Steps []*Step
	Gap   bool
}

// Last returns the latest of the line's steps.
func (l Line) Last() *Step { return l.Steps[len(l.Steps)-1] }

// Tools counts the line's steps by their tool, the most frequent first.
func (l Line) Tools() []Mention {
	tools := mentions{}
	for _, step := range l.Steps {
		tools.add(step.Tool)
	}
	return tools.ranked()
}

// Fold returns the story's steps as lines whose heights add up to room at most,
// unless that is too little for any. It folds no more than it must: first the
// repeats that are neighbours, then the files that a tool took in a row, then the
// repeats wherever they are. At last it leaves gaps where the least was at stake.
func (s *Story) Fold(room int, height func(Line) int) []Line {
	steps := s.foreground()
	fits := func(lines []Line) bool {
		used := 0
		for i := 0; i < len(lines) && used <= room; i++ {
			used += height(lines[i])
		}
		return used <= room
	}
	lines := make([]Line, len(steps))
	for i := range steps {
		lines[i].Steps = steps[i : i+1 : i+1]
	}
	lines = foldNeighbours(lines, likenessOf)
	if !fits(lines) {
		lines = foldNeighbours(lines, kindOf)
	}
	if !fits(lines) {
		lines = foldNeighbours(foldRepeats(steps), kindOf)
	}
	if !fits(lines) {
		lines = leaveGaps(lines, room, height)
	}
	return lines
}

// foreground leaves out what only the story's totals need: the model requests
// that were allowed, and the programs that an agent and its calls started.
func (s *Story) foreground() []*Step {
	// A stint lasts from an agent's start, or else the first call, to the end of its last call.
	type stint struct {
		begun bool
		until time.Time
	}
	latest, stints := map[string]*stint{}, map[*Step]*stint{}
	for _, step := range s.Steps {
		current := latest[step.Run]
		switch {
		case len(s.Programs) == 0:
		case step.Kind == StartStep && isAgent(step) && (current == nil || current.begun):
			latest[step.Run] = &stint{}
		case step.Kind == StartStep:
			stints[step] = current
		case step.Kind == ToolStep:
			current = cmp.Or(current, &stint{})
			current.begun, current.until = true, step.end()
			latest[step.Run] = current
		}
	}
	return slices.DeleteFunc(slices.Clone(s.Steps), func(step *Step) bool {
		amid := stints[step]
		return step.routine() && (step.Kind == ModelStep || amid != nil && !step.Time.After(amid.until))
	})
}

// isAgent goes by the command that people type. Claude Code starts its own file again to search,
// and Codex for each command.
func isAgent(start *Step) bool {
	return string(agents.Named(start.Tool)) == start.Tool && !strings.HasPrefix(start.Subject, "codex --codex-run-as-")
}

func (s *Step) end() time.Time {
	return cmp.Or(s.allowed, s.Time).Add(time.Duration(s.Took * float64(time.Second)))
}

// routine reports whether the step is a call that ran on nobody's say.
func (s *Step) routine() bool { return s.Status.ran() && !s.Approved }

// likeness is equal for the steps that may share a line.
type likeness struct {
	run, tool, subject string
	kind               StepKind
	status             Status // of a call that did not run
	approved           bool
	only               *Step // an event is like no other
}

func likenessOf(s *Step) likeness {
	l := likeness{run: s.Run, tool: s.Tool, subject: s.Subject, kind: s.Kind, approved: s.Approved}
	if !s.Status.ran() {
		l.status = s.Status
	}
	if s.Kind == RunStep || s.Policy != nil {
		l.only = s
	}
	return l
}

// kindOf is likenessOf without the names of files, programs and hosts, which a line can list.
func kindOf(s *Step) likeness {
	l := likenessOf(s)
	switch {
	case !s.routine(), s.Status == Errored:
	case s.Kind == StartStep:
		l.tool, l.subject = "", ""
	case s.Files != nil || s.Kind == ConnectionStep:
		l.subject = ""
	}
	return l
}

func foldNeighbours(lines []Line, like func(*Step) likeness) []Line {
	folded := lines[:0]
	var before likeness
	for _, line := range lines {
		now := like(line.Steps[0])
		if now == before {
			last := &folded[len(folded)-1]
			last.Steps = append(last.Steps, line.Steps...)
		} else {
			folded, before = append(folded, line), now
		}
	}
	return folded
}

// foldRepeats moves each step to the line of the first that is like it.
func foldRepeats(steps []*Step) (lines []Line) {
	places := make(map[likeness]int, len(steps))
	for _, step := range steps {
		like := likenessOf(step)
		at, seen := places[like]
		if !seen {
			at, places[like], lines = len(lines), len(lines), append(lines, Line{})
		}
		lines[at].Steps = append(lines[at].Steps, step)
	}
	return lines
}

// weight says how much an operator would miss a line.
func weight(l Line) int {
	switch last := l.Last(); {
	case last.Status == Pending:
		return 6
	case last.Kind == RunStep:
		return 3
	case !last.routine():
		return 5
	case last.Status == Errored:
		return 2
	case last.Files != nil && !last.changes, last.Kind == StartStep:
		return 0
	}
	return 1
}

// leaveGaps keeps the weightiest lines that fit, and of equals those nearest to the story's ends.
func leaveGaps(lines []Line, room int, height func(Line) int) (left []Line) {
	type rank struct{ at, weight, distance int }
	ranks := make([]rank, len(lines))
	for i, line := range lines {
		ranks[i] = rank{i, weight(line), min(2*i+1, len(lines)-1-i)}
		if ranks[i].distance <= 2 { // how it began, and what it did last
			ranks[i].weight = max(ranks[i].weight, 4)
		}
	}
	slices.SortFunc(ranks, func(a, b rank) int { return cmp.Or(b.weight-a.weight, a.distance-b.distance, a.at-b.at) })

	kept := make([]bool, len(lines))
	inGap := func(i int) int {
		if i >= 0 && i < len(lines) && !kept[i] {
			return 1
		}
		return 0
	}
	room-- // at first, all is one gap
	for _, r := range ranks {
		if room <= 0 {
			break
		}
		// Keeping a line splits its gap, shortens it or ends it.
		cost := height(lines[r.at]) + inGap(r.at-1) + inGap(r.at+1) - 1
		if cost <= room {
			kept[r.at], room = true, room-cost
		}
	}
	for i, line := range lines {
		switch {
		case kept[i], inGap(i-1)+inGap(i+1) == 0 && height(line) == 1:
			left = append(left, line)
		case inGap(i-1) == 0:
			left = append(left, Line{Steps: slices.Clip(line.Steps), Gap: true})
		default:
			gap := &left[len(left)-1]
			gap.Steps = append(gap.Steps, line.Steps...)
		}
	}
	return left
}
