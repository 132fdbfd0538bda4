package admission

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// ExportOptions shapes an export.
type ExportOptions struct {
	Children bool // include the run's descendants
	Text     bool // write key=value lines instead of JSON
}

// exported is the part of a payload that exports show.
type exported struct {
	Tool            *string  `json:"tool"`
	Outcome         *string  `json:"outcome"`
	Code            *string  `json:"code"`
	OfflineTools    []string `json:"offline_tools"`
	Deadline        *int64   `json:"hard_deadline_at"`
	SupervisionRoot *string  `json:"supervision_root"`
	ExpiresAt       *int64   `json:"expires_at"`
	Renewed         []string `json:"renewed"`
}

type exportLine struct {
	Class           string   `json:"class"`
	Kind            string   `json:"kind"`
	CID             string   `json:"cid"`
	PayloadSHA256   string   `json:"payload_sha256"`
	Premises        []string `json:"premises"`
	Run             string   `json:"agent_id"`
	Tool            *string  `json:"tool"`
	Decision        *string  `json:"decision"`
	Code            *string  `json:"code"`
	OfflineTools    []string `json:"offline_tools,omitzero"`
	Deadline        *int64   `json:"hard_deadline_at,omitzero"`
	SupervisionRoot *string  `json:"supervision_root,omitzero"`
	ExpiresAt       *int64   `json:"expires_at,omitzero"`
	Renewed         []string `json:"renewed,omitzero"`
	Time            int64    `json:"ts"`
	Seq             int64    `json:"seq"`
	Dest            *string  `json:"dest,omitzero"`
	Link            string   `json:"link"`
}

// exportable returns what is shown of r, or refuses a record that is no evidence.
func exportable(r Record) (p exported, err error) {
	switch {
	case r.Class == evidence.Generated:
		return p, errorf(CodeExportGenerated, "record %d is of the class generated, which the gate never writes; run 'deadbolt verify'", r.Seq)
	case r.Class == evidence.Inferred && len(r.Premises) == 0:
		return p, errorf(CodeExportPremises, "record %d is inferred but has no premises; run 'deadbolt verify'", r.Seq)
	case r.Class != evidence.Inferred && r.Class != evidence.Observed || json.Unmarshal(r.Payload, &p) != nil:
		return p, errorf(CodeUnavailable, "record %d is damaged; run 'deadbolt verify'", r.Seq)
	}
	return p, nil
}

// Export writes the records of a run, one a line and oldest first, in bounded
// memory. For an unknown run it writes nothing.
func (g *Gate) Export(ctx context.Context, w io.Writer, id string, o ExportOptions) error {
	if err := checkToken("run id", id); err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	encoder := jsontext.NewEncoder(out)
	err := g.Events(ctx, EventFilter{Run: id, Children: o.Children}, func(r Record) error {
		p, err := exportable(r)
		if err != nil {
			return err
		}
		line := &exportLine{
			r.Class, r.Kind, r.CID, evidence.Sum(r.Payload).String(), r.Premises, r.Run, p.Tool, p.Outcome, p.Code,
			p.OfflineTools, p.Deadline, p.SupervisionRoot, p.ExpiresAt, p.Renewed, r.Time.Unix(), r.Seq, r.Dest, r.Link,
		}
		if o.Text {
			return line.writeText(out)
		}
		if r.Dest == nil {
			return json.MarshalEncode(encoder, line)
		}
		// An agent wrote the destination, and exports are often read in terminals.
		encoded, err := json.Marshal(line)
		if err != nil {
			return err
		}
		_, _ = out.WriteString(Printable(string(encoded))) // bufio keeps the first error
		return out.WriteByte('\n')
	})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return unavailable(cmp.Or(err, out.Flush()))
}

func (l *exportLine) writeText(w io.Writer) error {
	text := func(s *string) string {
		if s == nil {
			return "-"
		}
		return *s
	}
	number := func(n *int64) string {
		if n == nil {
			return "-"
		}
		return strconv.FormatInt(*n, 10)
	}
	list := func(items []string) string {
		if items == nil {
			return "-"
		}
		encoded, _ := json.Marshal(items) // they were just decoded
		return string(encoded)
	}
	_, err := fmt.Fprintf(w, "class=%s kind=%s cid=%s payload_sha256=%s premises=%s agent_id=%s tool=%s decision=%s code=%s ts=%d "+
		"offline_tools=%s hard_deadline_at=%s supervision_root=%s expires_at=%s renewed=%s\n",
		l.Class, l.Kind, l.CID, l.PayloadSHA256, cmp.Or(strings.Join(l.Premises, ","), "-"), l.Run, text(l.Tool), text(l.Decision), text(l.Code), l.Time,
		list(l.OfflineTools), number(l.Deadline), text(l.SupervisionRoot), number(l.ExpiresAt), list(l.Renewed))
	return err
}

// Incident writes one JSON object, with no final newline, that sums up a run
// and its descendants. It needs memory for their ids, but not for their records.
func (g *Gate) Incident(ctx context.Context, w io.Writer, id string) error {
	summary, lastSeq, err := g.summarize(ctx, id)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	_, _ = out.Write(summary[:len(summary)-1]) // bufio keeps the first error for Flush

	// Each list takes a pass of its own, up to the same record.
	for _, list := range []struct {
		name    string
		selects func(Record) bool
		entry   func(Record, exported) fields
	}{
		{
			"decisions",
			func(r Record) bool { return r.Kind == "decision" || r.Class != evidence.Observed },
			func(r Record, p exported) fields {
				return onlyIf(r.Kind == "decision", fields{"tool": p.Tool, "code": p.Code})
			},
		},
		{
			"inferred",
			func(r Record) bool { return r.Class == evidence.Inferred },
			func(r Record, p exported) fields { return fields{"tool": p.Tool, "premises": r.Premises} },
		},
		{
			"offline_policy_changes",
			func(r Record) bool { return r.Kind == "policy" },
			func(r Record, p exported) fields {
				return onlyIf(p.OfflineTools != nil, fields{"agent_id": r.Run, "offline_tools": p.OfflineTools})
			},
		},
	} {
		fmt.Fprintf(out, `,"%s":[`, list.name)
		separator := ""
		err := g.Events(ctx, EventFilter{Run: id, Children: true}, func(r Record) error {
			if r.Seq > lastSeq || !list.selects(r) {
				return nil
			}
			p, err := exportable(r)
			entry := list.entry(r, p)
			if err != nil || entry == nil {
				return err
			}
			entry["class"], entry["kind"], entry["cid"], entry["ts"] = r.Class, r.Kind, r.CID, r.Time.Unix()
			encoded, err := json.Marshal(map[string]any(entry), json.Deterministic(true))
			if err == nil {
				_, err = fmt.Fprintf(out, "%s%s", separator, encoded)
			}
			separator = ","
			return err
		})
		if err != nil {
			return unavailable(err)
		}
		_, _ = out.WriteString("]")
	}
	_, _ = out.WriteString("}")
	return unavailable(out.Flush())
}

func onlyIf(wanted bool, f fields) fields {
	if wanted {
		return f
	}
	return nil
}

// summarize returns the part of an incident that comes from the runs, and the
// number of the newest record at that moment.
func (g *Gate) summarize(ctx context.Context, id string) (summary []byte, lastSeq int64, err error) {
	err = g.view(ctx, func(v *view) error {
		top, err := v.existing(id)
		if err != nil {
			return err
		}
		tree, err := v.subtree(top, 0)
		if err != nil {
			return err
		}
		if lastSeq, err = v.LastSeq(); err != nil {
			return err
		}
		// The run may have been denied before it was made.
		firstSeen := top.Created
		err = v.Records(store.Query{Chain: new(""), Run: id, Through: top.FirstSeq, Limit: 1}, func(r *store.Record) error {
			firstSeen = r.Time
			return nil
		})
		if err != nil {
			return err
		}
		var killedAt int64
		for _, run := range tree {
			killedAt = max(killedAt, run.Killed)
		}
		r := publicRun(top, v.now)
		summary, err = json.Marshal(fields{
			"agent": id, "children": idsOf(tree[1:]), "first_seen": firstSeen / 1000, "killed_at": orNull(killedAt / 1000),
			"hard_deadline_at": orNull(Seconds(r.Deadline)), "supervision_root": orNull(r.SupervisionRoot), "reason": orNull(r.Reason),
			"policy": fields{
				"tools_allow": r.Policy.Tools, "dest_allow": r.Policy.Dest, "offline_tools": r.Policy.OfflineTools, "irreversible": r.Policy.Irreversible,
				"spend_cap_usd": r.Policy.SpendCap, "spend_usd": r.OwnSpend, "subtree_spend_usd": r.Spend,
				"max_calls": r.Policy.MaxCalls, "subtree_calls": r.Calls, "prices": r.Policy.Prices,
			},
		}, json.Deterministic(true), json.FormatNilSliceAsNull(true), json.FormatNilMapAsNull(true))
		return err
	})
	return summary, lastSeq, err
}
