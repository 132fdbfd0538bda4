package evidence

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Incident sums up a run and its descendants at one moment. Times are in Unix seconds.
type Incident struct {
	Run             string           `json:"agent"`
	Children        []string         `json:"children"`
	FirstSeen       int64            `json:"first_seen"`
	Deadline        Nullable[int64]  `json:"hard_deadline_at"`
	KilledAt        Nullable[int64]  `json:"killed_at"`
	Limits          Limits           `json:"policy"`
	Reason          Nullable[string] `json:"reason"`
	SupervisionRoot Nullable[string] `json:"supervision_root"`
	// LastSeq numbers the store's newest record at that moment.
	LastSeq int64 `json:"-"`
}

// Limits is a run's own policy, under the names that DeadBolt 2.0 gave its
// fields, and what has been used of it.
type Limits struct {
	Ask          []string                `json:"ask,omitzero"`
	Deny         []string                `json:"deny,omitzero"`
	Dest         []string                `json:"dest_allow"`
	Irreversible []string                `json:"irreversible"`
	MaxCalls     *int64                  `json:"max_calls"`
	OfflineTools []string                `json:"offline_tools"`
	Prices       map[string]policy.Money `json:"prices"`
	SpendCap     *policy.Money           `json:"spend_cap_usd"`
	OwnSpend     policy.Money            `json:"spend_usd"`
	Calls        int64                   `json:"subtree_calls"`
	Spend        policy.Money            `json:"subtree_spend_usd"`
	Tools        []string                `json:"tools_allow"`
}

// entry is a record in one of an incident's lists.
type entry struct {
	Run          string      `json:"agent_id,omitzero"`
	CID          string      `json:"cid"`
	Class        string      `json:"class"`
	Code         policy.Code `json:"code,omitzero"`
	Denials      int64       `json:"denials,omitzero"`
	Kind         Kind        `json:"kind"`
	OfflineTools []string    `json:"offline_tools,omitzero"`
	Premises     []string    `json:"premises,omitempty"`
	Tool         string      `json:"tool,omitzero"`
	Time         int64       `json:"ts"`
}

// listOf names the list that a record may belong in. One of an unknown class is
// put in the first, so that it is refused early.
func listOf(r Record) string {
	switch {
	case r.Class == chain.Inferred:
		return "inferred"
	case r.Kind == Decision || r.Class != chain.Observed:
		return "decisions"
	case r.Kind == Policy:
		return "offline_policy_changes"
	}
	return ""
}

// Export writes one JSON object, with no final newline: the incident, and lists of
// its records. Each list takes a pass of its own, so that none is held in memory.
func (in Incident) Export(ctx context.Context, w io.Writer, from Source) error {
	summary, err := json.Marshal(in, json.Deterministic(true), json.FormatNilSliceAsNull(true), json.FormatNilMapAsNull(true))
	if err != nil {
		return policy.Unavailable(err)
	}
	out := bufio.NewWriterSize(w, 64<<10)
	_, _ = out.Write(summary[:len(summary)-1]) // bufio keeps the first error for Flush
	for _, list := range []string{"decisions", "inferred", "offline_policy_changes"} {
		fmt.Fprintf(out, `,"%s":[`, list)
		separator := ""
		err := from.Events(ctx, Filter{Run: in.Run, Children: true}, func(r Record) error {
			if r.Seq > in.LastSeq || listOf(r) != list {
				return nil
			}
			p, err := exportable(r)
			if err != nil || r.Kind == Policy && p.Policy.OfflineTools == nil {
				return err
			}
			e := entry{"", r.CID, r.Class, p.Code, p.Denials, r.Kind, p.Policy.OfflineTools, r.Premises, p.Tool, r.Time.Unix()}
			if r.Kind == Policy {
				e.Run = r.Run
			}
			encoded, err := json.Marshal(e)
			if err == nil {
				_, err = out.WriteString(separator + text.Printable(string(encoded)))
			}
			separator = ","
			return err
		})
		if err != nil {
			return policy.Unavailable(err)
		}
		_, _ = out.WriteString("]")
	}
	_, _ = out.WriteString("}")
	return policy.Unavailable(out.Flush())
}
