//go:build campaign && linux

package campaign

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/model"
	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// replyPrice is that of the mock's usage, from a model that the list of prices lacks.
const replyPrice = 375 * admission.Dollar / 1000

// moods are what the model does with a request. Each request names a model of its
// own, which ends in its mood, and by which its records are found.
var moods = [forms]string{"stalls", "answers", "cuts", "dawdles", "silent", "answers"}

// TestMidStream stops a job that keeps asking a model which stalls and cuts its streams.
func TestMidStream(t *testing.T) {
	playMidway(t, sized(15, 750), func(m *midway) {
		mock := &model.Mock{Usage: model.Usage{Input: 5000, Output: 4000}}
		mock.Midway = func(r *http.Request) {
			switch r.Header.Get("Mood") {
			case "stalls":
				<-r.Context().Done()
			case "cuts":
				panic(http.ErrAbortHandler)
			case "dawdles":
				time.Sleep(10 * time.Millisecond)
			}
		}
		vendor := m.serve("127.0.0.1", func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Mood") == "silent" {
				w = silentWriter{w, r}
			}
			mock.ServeHTTP(w, r)
		})
		for _, variable := range []string{"ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"} {
			m.w.Setenv(variable, "http://"+vendor.Addr().String())
		}
		// Under the low cap, requests wait for each other's reservations.
		flags := []string{"--spend-cap", pick(m.choices, "4", "1000", "1000"), fmt.Sprint("--confine=", m.choices.IntN(3) == 0)}
		m.run(flags, asker)
		m.silent(vendor)
		m.auditBill(mock.Requests())
	})
}

// A silentWriter lets no byte of a reply out while its client is there.
type silentWriter struct {
	http.ResponseWriter
	request *http.Request
}

func (w silentWriter) Write([]byte) (int, error) {
	<-w.request.Context().Done()
	panic(http.ErrAbortHandler)
}

func (m *midway) auditBill(received []model.Request) {
	charges, records := map[string]admission.Usage{}, map[string]string{}
	for _, f := range m.facts() {
		if f.allows(policy.ModelRequest) {
			charges[f.says.Tool] = admission.Usage{Cost: f.says.Cost, Estimated: true}
			records[f.says.Tool] += "reserved "
		} else if f.Kind == evidence.Settle {
			charges[f.says.Tool] = *f.says.Usage
			records[f.says.Tool] += "settled"
		}
	}
	notes, crashed := m.notes(), m.lostSupervisor() && !m.nested
	for _, request := range received {
		name, charge := request.Model, charges[request.Model]
		switch {
		case name == "": // cut before its body had arrived
			continue
		case strings.HasPrefix(name, "late"):
			m.r.Fatalf("%s was sent to the model during the stop", name)
		case records[name] != "reserved settled" && (records[name] != "reserved " || !crashed):
			m.r.Fatalf("%s reached the model, and its records are %q", name, records[name])
		case charge.Cost == 0:
			m.r.Fatalf("%s reached the model, and its charge is lost", name)
		case (!charge.Estimated || slices.Contains(notes, name) && !crashed) && charge.Cost != replyPrice:
			m.r.Fatalf("%s is charged %+v for a reply that cost $%v", name, charge, replyPrice)
		case charge.Estimated:
			m.counts.add("requests charged an estimate")
		default:
			m.counts.add("requests charged exactly")
		}
		if records[name] == "reserved " {
			m.counts.add("reservations left by a crash")
		}
	}
	var total admission.Money
	for _, charge := range charges {
		total += charge.Cost
	}
	var runs []struct {
		ID    string          `json:"agent_id"`
		Spend admission.Money `json:"spend_usd"`
	}
	m.w.OK("ps", "--all", "--json").JSON(&runs)
	for _, run := range runs { // an outer run's spend is its child's
		if run.Spend != total {
			m.r.Fatalf("run %s has spent $%v, but its charges come to $%v", run.ID, run.Spend, total)
		}
	}
}

// asker notes each request whose reply it has had in full.
var asker = harness.NewRole("asker", func(args []string) int {
	urls := []string{
		os.Getenv("ANTHROPIC_BASE_URL") + "/v1/messages",
		os.Getenv("OPENAI_BASE_URL") + "/responses", os.Getenv("OPENAI_BASE_URL") + "/chat/completions",
	}
	return work(args[0] == "true", func(d deed) {
		mood, patience := moods[d.kind%forms], time.Minute
		if !d.lasting && (mood == "stalls" || mood == "silent") {
			patience = 20 * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		name := d.name + "-" + mood
		body := fmt.Sprintf(`{"model":%q,"stream":true,"max_tokens":8000}`, name)
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, urls[(d.kind/forms+d.kind)%len(urls)], strings.NewReader(body))
		if err != nil {
			return
		}
		request.Header.Set("Mood", mood)
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			return
		}
		defer reply.Body.Close()
		if _, err := io.Copy(io.Discard, reply.Body); err == nil && reply.StatusCode == http.StatusOK {
			note(name)
		}
	})
})
