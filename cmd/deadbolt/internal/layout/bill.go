package layout

import (
	"fmt"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

const notMetered = "not metered"

// Bill returns a table of tokens and dollars by model, or one line that says why there is none.
func Bill(bill admission.Bill) []string {
	var lines []string
	switch {
	case !bill.Metered:
		return []string{"Model spend: " + notMetered + "."}
	case len(bill.Models) > 0:
		lines = tabulate(modelRows(bill.Models))
	case bill.Gap == "":
		return []string{"No model request reached the meter."}
	}
	if bill.Gap != "" {
		lines = append(lines, "Not metered: "+admission.Printable(bill.Gap)+".")
	}
	return lines
}

func modelRows(models []admission.ModelSpend) []string {
	rows := []string{"MODEL\tREQUESTS\tINPUT\tCACHE READ\tCACHE WRITE\tOUTPUT\tCOST"}
	for _, m := range models {
		t := m.Tokens
		rows = append(rows, fmt.Sprintf("%s\t%d\t%s\t%s\t%s\t%s\t%s", admission.Printable(m.Model), m.Requests,
			tokens(t.Input), tokens(t.CacheRead), tokens(t.CacheWrite), tokens(t.Output), modelCost(m)))
	}
	return rows
}

// modelLine is a row of the table in brief, to go under a run.
func modelLine(m admission.ModelSpend) string {
	t := m.Tokens
	return fmt.Sprintf("%9s %s: %s tokens in, %s out, %s",
		"", admission.Printable(m.Model), tokens(t.Input+t.CacheRead+t.CacheWrite), tokens(t.Output), modelCost(m))
}

func modelCost(m admission.ModelSpend) string {
	var marks []string
	if m.Estimated {
		marks = append(marks, fmt.Sprintf("$%v estimated", m.EstimatedCost))
	}
	if m.UnknownModel {
		marks = append(marks, "unknown model, priced high")
	}
	if m.ListPrice {
		marks = append(marks, "list price under a subscription")
	}
	if len(marks) == 0 {
		return "$" + m.Cost.String()
	}
	return fmt.Sprintf("$%v (%s)", m.Cost, strings.Join(marks, "; "))
}

func tokens(n int64) string {
	switch {
	case n < 10_000:
		return fmt.Sprint(n)
	case n < 999_500:
		return fmt.Sprintf("%.0fK", float64(n)/1e3)
	}
	return fmt.Sprintf("%.1fM", float64(n)/1e6)
}

// spendCell never shows an amount as all that a run has spent unless its models were counted.
func spendCell(spend admission.Money, limit *admission.Money, bill admission.Bill) string {
	cell := "$" + spend.String()
	if limit != nil {
		cell += "/" + limit.String()
	}
	switch {
	case bill.Gap != "":
		return cell + " + some " + notMetered
	case bill.Metered:
		return cell
	case spend == 0 && limit == nil:
		return notMetered
	}
	return cell + " + models " + notMetered
}
