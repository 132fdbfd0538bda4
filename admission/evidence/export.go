package evidence

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// The codes with which an export refuses a record that is no evidence.
const (
	CodeGenerated policy.Code = "export_refused:generated"
	CodePremises  policy.Code = "export_refused:premises"
)

// ExportOptions shapes an export.
type ExportOptions struct {
	Children bool // include the run's descendants
	Text     bool // write key=value lines instead of JSON
}

type exportLine struct {
	Class           string                `json:"class"`
	Kind            Kind                  `json:"kind"`
	CID             string                `json:"cid"`
	PayloadSHA256   string                `json:"payload_sha256"`
	Premises        []string              `json:"premises"`
	Run             string                `json:"agent_id"`
	Tool            Nullable[string]      `json:"tool"`
	Decision        Nullable[string]      `json:"decision"`
	Code            Nullable[policy.Code] `json:"code"`
	OfflineTools    []string              `json:"offline_tools,omitzero"`
	Deadline        int64                 `json:"hard_deadline_at,omitzero"`
	SupervisionRoot string                `json:"supervision_root,omitzero"`
	ExpiresAt       *int64                `json:"expires_at,omitzero"`
	Renewed         []string              `json:"renewed,omitzero"`
	Time            int64                 `json:"ts"`
	Seq             int64                 `json:"seq"`
	Dest            *string               `json:"dest,omitzero"`
	Link            string                `json:"link"`
	CallID          string                `json:"call_id,omitzero"`
	Denials         int64                 `json:"denials,omitzero"`
}

// exportable returns the payload of r, or refuses a record that is no evidence.
func exportable(r Record) (Payload, error) {
	p, err := r.Fields()
	refuse := func(code policy.Code, what string) (Payload, error) {
		return p, &policy.Error{Code: code, Message: fmt.Sprintf("record %d is %s; run 'deadbolt verify'", r.Seq, what)}
	}
	switch {
	case r.Class == chain.Generated:
		return refuse(CodeGenerated, "of the class generated, which the gate never writes")
	case r.Class == chain.Inferred && len(r.Premises) == 0:
		return refuse(CodePremises, "inferred but has no premises")
	case r.Class != chain.Inferred && r.Class != chain.Observed || err != nil:
		return refuse(policy.CodeUnavailable, "damaged")
	}
	return p, nil
}

// Export writes the records of a run, one a line and oldest first, in bounded
// memory. For an id that has no run it writes the denials, if any.
func Export(ctx context.Context, w io.Writer, from Source, run string, o ExportOptions) error {
	notFound := &policy.Error{Code: policy.CodeNotFound, Message: "that is not a valid run id; use " + text.TokenRule}
	if !text.ValidToken(run) {
		return notFound
	}
	out := bufio.NewWriterSize(w, 64<<10)
	err := from.Events(ctx, Filter{Run: run, Children: o.Children}, func(r Record) error {
		p, err := exportable(r)
		if err != nil {
			return err
		}
		if r.Kind == Result {
			p.Outcome = "" // readers take it for a decision
		}
		line := &exportLine{
			r.Class, r.Kind, r.CID, chain.Sum(r.Payload).String(), r.Premises, r.Run, OrNull(p.Tool), OrNull(p.Outcome), OrNull(p.Code),
			p.Policy.OfflineTools, p.Deadline.Value, p.SupervisionRoot.Value, p.ExpiresAt, p.Renewed,
			r.Time.Unix(), r.Seq, r.Dest, r.Link, r.CallID, p.Denials,
		}
		if o.Text {
			return line.writeText(out)
		}
		encoded, err := json.Marshal(line)
		if err != nil {
			return err
		}
		// An agent wrote the tool and the destination, and exports are often read in terminals.
		_, _ = out.WriteString(text.Printable(string(encoded))) // bufio keeps the first error
		return out.WriteByte('\n')
	})
	if errors.Is(err, notFound) {
		return nil
	}
	return policy.Unavailable(cmp.Or(err, out.Flush()))
}

func (l *exportLine) writeText(w io.Writer) error {
	_, err := fmt.Fprintf(w, "class=%s kind=%s cid=%s payload_sha256=%s premises=%s agent_id=%s tool=%s decision=%s code=%s ts=%d "+
		"offline_tools=%s hard_deadline_at=%s supervision_root=%s expires_at=%s renewed=%s\n",
		l.Class, l.Kind, l.CID, l.PayloadSHA256, cmp.Or(strings.Join(l.Premises, ","), "-"), l.Run,
		word(l.Tool), word(l.Decision), word(l.Code), l.Time,
		word(l.OfflineTools), word(OrNull(l.Deadline)), cmp.Or(l.SupervisionRoot, "-"), word(l.ExpiresAt), word(l.Renewed))
	return err
}

// word returns a value as JSON without outer quotes, or "-" for none. Spaces are
// escaped, so that a tool's name cannot pass for further fields of the line.
func word(value any) string {
	encoded, _ := json.Marshal(value, json.FormatNilSliceAsNull(true)) // it was just decoded
	if string(encoded) == "null" {
		return "-"
	}
	bare := strings.TrimSuffix(strings.TrimPrefix(string(encoded), `"`), `"`)
	return strings.ReplaceAll(text.Printable(bare), " ", `\u0020`)
}
