package oldstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Rows is all of a store but its evidence.
type Rows struct {
	// Runs come after their parents, and have their Root, Depth and Spent.
	Runs        []*store.Run
	Grants      []*store.Grant
	Credentials []*store.Credential
}

// Rows reads them.
func (s *Store) Rows(ctx context.Context) (rows Rows, err error) {
	runs := map[string]*store.Run{}
	rows.Runs, err = s.runs(ctx, runs)
	if err != nil {
		return Rows{}, err
	}
	known := func(run string, tokens ...string) error {
		if runs[run] == nil {
			return errors.New("there is no such run")
		}
		return checkTokens(tokens...)
	}

	var run, tool string
	exactErr := s.scan(ctx, "exact_action_requirements", []any{&run, &tool}, func() error {
		if err := known(run, tool); err != nil {
			return err
		}
		runs[run].ExactOnly = append(runs[run].ExactOnly, tool)
		return nil
	})

	var g store.Grant
	var created moment
	grant := []any{&g.Run, &g.Nonce, &g.Tool, &g.Fingerprint, (*moment)(&g.Expires), (*moment)(&g.Used), (*moment)(&g.Revoked), &created}
	grantErr := s.scan(ctx, "action_grants", grant, func() error {
		rows.Grants = append(rows.Grants, new(g))
		return known(g.Run, g.Nonce, g.Tool, g.Fingerprint)
	})

	var c store.Credential
	var scope sql.NullString
	credential := []any{&c.ID, &c.Run, &c.Hash, &scope, (*moment)(&c.Expires), (*moment)(&c.Revoked), &created}
	credentialErr := s.scan(ctx, "admission_credentials", credential, func() error {
		c.Role = cmp.Or(scope.String, "admission")
		if c.Role != "admission" && c.Role != "supervisor" {
			return fmt.Errorf("the scope %.40q is unknown", c.Role)
		}
		if len(c.Hash) != 64 || strings.Trim(c.Hash, "0123456789abcdef") != "" {
			return errors.New("token_hash is no SHA-256 hash")
		}
		rows.Credentials = append(rows.Credentials, new(c))
		return known(c.Run, c.ID)
	})
	return rows, cmp.Or(exactErr, grantErr, credentialErr)
}

func (s *Store) runs(ctx context.Context, byID map[string]*store.Run) (runs []*store.Run, err error) {
	var (
		r                        store.Run
		parent, supervisor, task sql.NullString
		state                    string
		clips                    []string
		clipCIDs                 sql.Null[[]byte]
		limit                    sql.NullFloat64
		spent                    float64
	)
	p := &r.Policy
	into := []any{
		&r.ID, &parent, &state, (*moment)(&r.Expires), (*moment)(&r.Created), (*moment)(&r.Deadline.Wall), &supervisor, &task,
		(*list)(&clips), &clipCIDs, (*list)(&p.Tools), (*list)(&p.Dest), (*list)(&p.OfflineTools), (*list)(&p.Irreversible),
		(*list)(&r.Approvals), &limit, &spent,
	}
	err = s.scan(ctx, "leases", into, func() error {
		run := new(r)
		run.Parent, run.Activity, run.SwarmTask, run.Created = parent.String, !supervisor.Valid, task.String, max(r.Created, 1)
		switch state {
		case "killed":
			run.Killed, run.Ended, run.Reason = run.Created, run.Created, state
		case "active", "paused":
			run.Paused = state == "paused"
		default:
			return fmt.Errorf("the state %.40q is unknown", state)
		}
		cids := map[string]string{}
		if clipCIDs.Valid && json.Unmarshal(clipCIDs.V, &cids) != nil {
			return errors.New("clip_cids is no JSON object of strings")
		}
		for _, tool := range clips {
			run.Clips = append(run.Clips, store.Clip{Tool: tool, CID: cids[tool]})
		}
		if min(spent, limit.Float64) < 0 {
			return errors.New("an amount is negative")
		}
		run.OwnSpent = int64(money(spent, math.Ceil))
		if limit.Valid {
			run.Policy.SpendCap = new(money(limit.Float64, math.Floor))
		}
		if byID[run.ID] != nil {
			return errors.New("the id is there twice")
		}
		byID[run.ID], runs = run, append(runs, run)
		return checkTokens(run.ID, cmp.Or(run.Parent, "-"), cmp.Or(run.SwarmTask, "-"))
	})
	for _, run := range runs {
		err = cmp.Or(err, place(run, byID))
	}
	slices.SortStableFunc(runs, func(a, b *store.Run) int { return a.Depth - b.Depth })
	for _, run := range slices.Backward(runs) {
		run.Spent = min(run.Spent+run.OwnSpent, int64(policy.MaxMoney))
		if run.Depth > 0 {
			parent := byID[run.Parent]
			parent.Spent = min(parent.Spent+run.Spent, int64(policy.MaxMoney))
		}
	}
	return runs, err
}

// place sets the Root and Depth of run. A child of a missing parent is made
// killed, and that parent may be made later, even below it. So a killed run
// that fits in no tree heads one of its own.
func place(run *store.Run, byID map[string]*store.Run) error {
	if run.Root != "" {
		return nil
	}
	run.Root = run.ID
	if run.Parent == "" {
		return nil
	}
	parent := byID[run.Parent]
	run.Depth = -1 // while its ancestors are placed
	var err error
	if parent != nil {
		err = place(parent, byID)
	}
	fits := parent != nil && parent.Depth >= 0 && parent.Depth < store.MaxDepth
	switch {
	case fits:
		run.Root, run.Depth = parent.Root, parent.Depth+1
	case run.Killed != 0:
		run.Depth = 0
	default:
		return fmt.Errorf("run %s is not killed, and has lost its parent or has over %d ancestors", run.ID, store.MaxDepth)
	}
	return err
}

// Records calls each for the records after the given number, in order. Their Run
// is empty, and the Record is reused.
func (s *Store) Records(ctx context.Context, after int64, each func(*store.Record) error) error {
	var r store.Record
	var cid string
	var premises list
	into := []any{&r.Seq, &cid, &r.Class, &r.Kind, &r.Payload, &premises, (*moment)(&r.Time)}
	return s.query(ctx, "SELECT seq,cid,class,kind,payload,premises,ts FROM events WHERE seq>? ORDER BY seq", into, func() error {
		r.Premises = strings.Join(premises, ",")
		if chain.CID(&r).String() != cid {
			return fmt.Errorf("record %d does not match its content id: it is damaged, or was edited", r.Seq)
		}
		return each(&r)
	}, after)
}

// Mark returns what tells the record with that number from those of other
// stores, or "" if there is none.
func (s *Store) Mark(ctx context.Context, seq int64) (mark string, err error) {
	var row string
	err = s.query(ctx, "SELECT cid||ts FROM events WHERE seq=?", []any{&row}, func() error {
		mark = chain.Sum([]byte(row)).String()
		return nil
	}, seq)
	return mark, err
}

// money rounds in the given direction, unless usd is a whole number of
// millionths as nearly as a float can be.
func money(usd float64, round func(float64) float64) policy.Money {
	units := min(usd*float64(policy.Dollar), float64(policy.MaxMoney))
	if nearest := math.Round(units); math.Abs(units-nearest) <= units*1e-12 {
		return policy.Money(nearest)
	}
	return policy.Money(round(units))
}

// A moment is a column of Unix seconds, read as milliseconds. Only NULL is zero.
type moment int64

func (m *moment) Scan(value any) error {
	seconds, ok := value.(int64)
	switch {
	case value == nil:
		*m = 0
	case !ok || seconds < 0 || seconds > 1<<53:
		return errors.New("it is no time in Unix seconds")
	default:
		*m = moment(max(seconds*1000, 1))
	}
	return nil
}

// A list is a column with a JSON array of tokens. Only NULL is nil. DeadBolt 2.0
// has no patterns, and a token is none here.
type list []string

func (l *list) Scan(value any) error {
	var column sql.Null[[]byte]
	*l = nil
	if err := column.Scan(value); err != nil || !column.Valid {
		return err
	}
	if json.Unmarshal(column.V, (*[]string)(l)) != nil || *l == nil {
		return errors.New("it is no JSON array of strings")
	}
	return checkTokens(*l...)
}

func checkTokens(tokens ...string) error {
	for _, token := range tokens {
		if !text.ValidToken(token) {
			return fmt.Errorf("%.140q is not %s", token, text.TokenRule)
		}
	}
	return nil
}
