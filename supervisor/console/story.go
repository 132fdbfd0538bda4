package console

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

const (
	mostLines      = 10_000
	mostNested     = 200
	longestSubject = 2000
)

// story is what deadbolt show tells, with lines in place of its steps.
type story struct {
	*digest.Story
	setting
	Limits   []string        `json:"limits"`
	Stop     string          `json:"stop,omitzero"` // how its tree was stopped
	Spending []digest.Charge `json:"spending"`
	Lines    []line          `json:"lines"`
}

// A line is a [digest.Line] in printable words.
type line struct {
	Time     time.Time       `json:"time"`
	Steps    int             `json:"steps"`
	Gap      bool            `json:"gap"`
	Who      string          `json:"who"` // a nested run
	Status   digest.Status   `json:"status"`
	ExitCode int             `json:"exit_code"`
	Approved bool            `json:"approved"`
	Tool     string          `json:"tool"`
	Subject  string          `json:"subject"`
	Why      string          `json:"why"`
	Seconds  float64         `json:"seconds"`
	Cost     admission.Money `json:"cost_usd"`
}

// story tells of ?run=ID in about ?lines=N, from the steps that mention ?text.
func (c *Console) story(r *http.Request) (any, error) {
	room, err := number(r, "lines", mostLines)
	if err != nil {
		return nil, err
	}
	ctx := r.Context()
	run, err := c.config.Gate.Run(ctx, r.FormValue("run"))
	if err != nil {
		return nil, err
	}
	told, err := digest.Tell(ctx, c.config.Gate, run.ID)
	if err != nil {
		return nil, err
	}
	s := story{Story: told, setting: c.newSetting(), Limits: told.Limits(), Spending: told.Spending()}
	if told.Run.Report != nil {
		report := *told.Run.Report
		report.Detail = "" // the condition has that, and the reason
		_, s.Stop, _ = strings.Cut(report.Summary(), "; ")
	}
	c.name(ctx, s.Names, run.Parent)
	for _, run := range append(told.Nested, told.Run) {
		s.Names[run.ID] = cmp.Or(run.Name, run.ID)
	}
	if text := strings.ToLower(r.FormValue("text")); text != "" {
		told.Steps = slices.DeleteFunc(told.Steps, func(step *digest.Step) bool {
			words := []string{s.Names[step.Run], string(step.Status), step.Tool, step.Subject, step.Why}
			return !strings.Contains(strings.ToLower(strings.Join(words, " ")), text)
		})
	}
	for _, l := range told.Fold(room, func(digest.Line) int { return 1 }) {
		s.Lines = append(s.Lines, s.lineOf(l))
	}
	s.trim()
	return s, nil
}

// trim drops what the page does not show, and makes the rest printable.
func (s *story) trim() {
	s.Steps, s.Denials, s.Policies, s.Nested = nil, nil, nil, s.Nested[max(0, len(s.Nested)-mostNested):]
	s.Run.Host, s.Bill.Models = admission.Printable(s.Run.Host), printableModels(s.Bill.Models)
	for i, run := range s.Nested {
		s.Nested[i].Host = admission.Printable(run.Host)
	}
	for _, mentions := range [][]digest.Mention{s.Changed, s.Read, s.Hosts, s.DeniedHosts, s.Programs} {
		for i, m := range mentions {
			mentions[i].Name = admission.Printable(m.Name)
		}
	}
}

func (s *story) lineOf(folded digest.Line) line {
	first, last := folded.Steps[0], folded.Last()
	l := line{Time: first.Time, Steps: len(folded.Steps), Gap: folded.Gap}
	var subjects []string
	for _, step := range folded.Steps {
		l.Seconds, l.Cost = l.Seconds+step.Took, l.Cost+step.Cost
		subject := step.Subject
		if folded.Gap || step.Kind != digest.ToolStep && subject == "" {
			subject = step.Tool
		}
		if len(subjects) < 20 && subject != "" && !slices.Contains(subjects, subject) {
			subjects = append(subjects, subject)
		}
	}
	if len(subjects) == 20 {
		subjects = append(subjects, "…")
	}
	subject := strings.TrimSpace(strings.Join(subjects, ", "))
	if len(subject) > longestSubject {
		subject = strings.ToValidUTF8(subject[:longestSubject], "") + "…"
	}
	l.Subject = strings.Join(digest.Lines(subject), "\n")
	if folded.Gap {
		return l
	}
	if last.Policy != nil {
		l.Subject += " " + strings.Join(digest.PolicyFlags(*last.Policy), " ")
	}
	if last.Run != s.Run.ID {
		l.Who = s.Names[last.Run]
	}
	if last.Kind == digest.ToolStep {
		l.Tool = admission.Printable(last.Tool)
	} else if last.Status != "" {
		l.Tool = string(last.Kind)
	}
	l.Status, l.ExitCode, l.Approved = last.Status, last.ExitCode, last.Approved
	l.Why = admission.Printable(strings.Join(strings.Fields(cmp.Or(last.Why, last.Error)), " "))
	return l
}
