package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

// mostRuns is the most ended runs that one reply lists or sums up.
const mostRuns = 2000

// report is what deadbolt report finds, less its runs.
type report struct {
	*digest.Digest
	Runs int `json:"runs"`
	// Partial is true if too many runs ended for all to be counted, so that Since is later than was asked.
	Partial  bool            `json:"partial"`
	Spending []digest.Charge `json:"spending"`
}

// report sums up the last ?hours=N.
func (c *Console) report(r *http.Request) (any, error) {
	ctx, gate := r.Context(), c.config.Gate
	hours, err := number(r, "hours", 24*366)
	if err != nil {
		return nil, err
	}
	filter := admission.Filter{Since: time.Now().Add(-time.Duration(hours) * time.Hour)}
	ended, err := gate.Operator().Ended(ctx, admission.History{Since: filter.Since, Limit: mostRuns + 1})
	if err != nil {
		return nil, err
	}
	partial := len(ended) > mostRuns
	if partial {
		filter = filterFrom(ended[:mostRuns])
	}
	d, err := digest.Make(ctx, gate, filter)
	if err != nil {
		return nil, err
	}
	d.Models = printableModels(d.Models)
	return report{d, len(d.Runs), partial, d.Spending()}, nil
}

type history struct {
	setting
	Runs []digest.Run `json:"runs"`
}

// history lists the latest ?limit=N runs to end that have ?text in their name or id.
func (c *Console) history(r *http.Request) (any, error) {
	ctx, gate := r.Context(), c.config.Gate
	limit, err := number(r, "limit", mostRuns)
	if err != nil {
		return nil, err
	}
	ended, err := gate.Operator().Ended(ctx, admission.History{Text: r.FormValue("text"), Limit: limit})
	if err != nil {
		return nil, err
	}
	d, err := digest.Of(ctx, gate, ended)
	if err != nil {
		return nil, err
	}
	h := history{c.newSetting(), d.Runs}
	slices.SortFunc(h.Runs, func(a, b digest.Run) int { return cmp.Or(b.EndedAt.Compare(a.EndedAt), cmp.Compare(a.ID, b.ID)) })
	for i, run := range h.Runs {
		h.Runs[i].Host = admission.Printable(run.Host)
		c.name(ctx, h.Names, run.Parent)
	}
	return h, nil
}

func printableModels(models []admission.ModelSpend) []admission.ModelSpend {
	for i, m := range models {
		models[i].Model = admission.Printable(m.Model)
	}
	return models
}

// number reads a parameter that must be from 1 to most.
func number(r *http.Request, name string, most int) (int, error) {
	n, err := strconv.Atoi(r.FormValue(name))
	if err != nil || n < 1 || n > most {
		return 0, &admission.Error{Code: admission.CodeBadRequest, Message: fmt.Sprintf("give %s, from 1 to %d", name, most)}
	}
	return n, nil
}
