package console

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// mostRecords is the most of a run's newest records that a timeline reads.
const mostRecords = 10_000

// timeline is the end of one run's evidence, latest first.
type timeline struct {
	Events []event `json:"events"`
	// Earlier is set if there may be records before these.
	Earlier bool `json:"earlier"`
}

// An event is a decision or a change to the run, or the latest of several alike in a row.
type event struct {
	Seq   int64     `json:"seq"`
	Time  time.Time `json:"time"`
	Count int       `json:"count"`
	summary
}

type summary struct {
	// What is allow, deny, or the kind of another record.
	What string `json:"what"`
	Tool string `json:"tool"`
	Dest string `json:"dest"`
	Code string `json:"code"` // of a denial
	Why  string `json:"why"`
}

// timeline answers with the events among the newest ?last=N records of ?run=ID.
func (c *Console) timeline(r *http.Request) (any, error) {
	last, err := strconv.Atoi(r.FormValue("last"))
	if err != nil || last < 1 || last > mostRecords || r.FormValue("run") == "" {
		return nil, &admission.Error{Code: admission.CodeBadRequest, Message: "give a run, and last from 1 to " + strconv.Itoa(mostRecords)}
	}
	var t timeline
	records := 0
	err = c.config.Gate.Events(r.Context(), admission.EventFilter{Run: r.FormValue("run"), Last: last}, func(record admission.Record) error {
		records++
		switch record.Kind {
		case "tool_attempt", "purpose_exceeded", "supervisor_renew", "outcome": // another record says as much
		default:
			t.add(event{record.Seq, record.Time, 1, summarize(record)})
		}
		return nil
	})
	t.Earlier = records >= last
	slices.Reverse(t.Events)
	return t, err
}

func (t *timeline) add(e event) {
	last := len(t.Events) - 1
	if last >= 0 && t.Events[last].summary == e.summary {
		e.Count += t.Events[last].Count
		t.Events = t.Events[:last]
	}
	t.Events = append(t.Events, e)
}

func summarize(record admission.Record) summary {
	var payload struct {
		Outcome string `json:"outcome"`
		Tool    string `json:"tool"`
		Code    string `json:"code"`
		Reason  string `json:"reason"`
		Request string `json:"request_id"`
	}
	if json.Unmarshal(record.Payload, &payload) != nil {
		return summary{What: "unreadable", Why: "this record is damaged; run 'deadbolt verify'"}
	}
	s := summary{
		What: cmp.Or(payload.Outcome, string(record.Kind)), Tool: admission.Printable(payload.Tool),
		Why: admission.Printable(cmp.Or(record.Note, payload.Reason, payload.Request)),
	}
	if record.Dest != nil {
		s.Dest = cmp.Or(admission.Printable(*record.Dest), `""`)
	}
	if payload.Outcome == "deny" {
		s.Code = payload.Code
	}
	return s
}
