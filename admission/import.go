package admission

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/oldstore"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Imported counts what an [Import] added.
type Imported struct {
	Store       string `json:"store"` // where it went
	Runs        int64  `json:"runs"`
	Live        int64  `json:"live"`   // of those runs
	Killed      int64  `json:"killed"` // runs that were here already, and were killed there
	Grants      int64  `json:"grants"`
	Credentials int64  `json:"credentials"`
	Records     int64  `json:"records"`
}

// Import brings the store of DeadBolt 2.0 at path into the one that o opens, all
// or nothing, and leaves its files as they are. It revives and widens nothing,
// and adds nothing twice. If o names that very file, the new store is made in a
// folder beside it, to which the same [Paths] lead from then on.
//
// It returns ErrBadRequest if the old store is in use, damaged or unexpected, or
// if a run that it has not killed is also live here, with another history.
func Import(ctx context.Context, path string, o Options) (_ Imported, err error) {
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = &Error{Code: CodeUnavailable, Message: "the import was interrupted; it can be repeated", Err: ctx.Err()}
		}
	}()
	old, err := oldstore.Open(ctx, path)
	if err != nil {
		return Imported{}, errNotImported(path, err)
	}
	defer old.Close()
	paths, err := o.paths()
	if err != nil {
		return Imported{}, err
	}
	into := func(paths Paths) (Imported, error) {
		o.Paths = paths
		g, err := Open(ctx, o)
		if err != nil {
			return Imported{}, err
		}
		var m *importer
		err = g.update(ctx, store.Urgent, func(t *txn) error {
			m = &importer{txn: t, ctx: ctx, old: old, ttl: g.ttl.Milliseconds()}
			return errNotImported(path, m.run())
		})
		if err := cmp.Or(err, g.Close()); err != nil {
			return Imported{}, err
		}
		m.added.Store = paths.String()
		return m.added, nil
	}
	source, _ := os.Stat(path)
	target, _ := os.Stat(paths.DB)
	if !os.SameFile(source, target) {
		return into(paths)
	}

	// The folder gets its name last: an empty store there would let killed ids be used.
	folder := paths.DB + successorSuffix
	draft, err := os.MkdirTemp(filepath.Dir(folder), filepath.Base(folder)+"-draft-")
	if err != nil {
		return Imported{}, unavailable(err)
	}
	defer os.RemoveAll(draft)
	imported, err := into(pathsIn(draft))
	if err != nil {
		return Imported{}, err
	}
	imported.Store = pathsIn(folder).DB
	return imported, unavailable(os.Rename(draft, folder))
}

// errNotImported blames the old store for any error that the new one did not give.
func errNotImported(path string, err error) error {
	if err == nil || errors.As(err, new(*Error)) {
		return err
	}
	return errorf(CodeBadRequest, "nothing is imported from %s: %s", path, Printable(err.Error()))
}

// An importer is one attempt at an import.
type importer struct {
	*txn
	added Imported
	ctx   context.Context
	old   *oldstore.Store
	ttl   int64

	repeated bool  // this old store has been imported before
	through  int64 // the number of its last record that is here
	// liveAbove has a key for each old run. The value is the nearest run at or
	// above it that an earlier import brought and that is still live, if any.
	liveAbove map[string]string
	tallies   map[string][]store.Tally // by run; written last, so that each row is written once
	unknown   string                   // the last id that was found to have no run
}

func (m *importer) run() error {
	rows, err := m.old.Rows(m.ctx)
	if err != nil {
		return err
	}
	if err := m.begin(); err != nil {
		return unavailable(err)
	}
	for _, run := range rows.Runs {
		if err := m.addRun(run); err != nil {
			return unavailable(err)
		}
	}
	if err := m.addRecords(); err != nil {
		return err
	}
	if err := cmp.Or(m.addGrants(rows.Grants), m.addCredentials(rows.Credentials)); err != nil {
		return unavailable(err)
	}
	mark, err := m.old.Mark(m.ctx, m.through)
	if !m.repeated || m.added != (Imported{}) {
		m.record(nil, evidence.Import, payload{Runs: &m.added.Runs, Records: m.through, Fingerprint: mark})
	}
	m.changes.Sync, m.changes.Wake = true, append(m.changes.Wake, "")
	return err
}

// begin takes the store, and finds how much of the old one it has already.
func (m *importer) begin() error {
	m.liveAbove, m.tallies = map[string]string{}, map[string][]store.Tally{}
	if _, err := m.ledger(); err != nil {
		return err
	}
	// From here on, the store allows for a long transaction.
	if err := cmp.Or(m.tx.Write(&store.Changes{}), m.checkArmed()); err != nil {
		return err
	}
	for q := (store.Query{Chain: new(""), Through: store.Forever, Limit: pageLength}); ; {
		before := q.After
		err := m.Records(q, func(r *store.Record) error {
			q.After = r.Seq
			if r.Kind != string(evidence.Import) {
				return nil
			}
			earlier, err := publicRecord(r).Fields()
			if err != nil {
				return err
			}
			mark, err := m.old.Mark(m.ctx, earlier.Records)
			if mark == earlier.Fingerprint {
				m.repeated, m.through = true, max(m.through, earlier.Records)
			}
			return err
		})
		if err != nil || q.After == before {
			return err
		}
	}
}

func (m *importer) addRun(run *store.Run) error {
	m.liveAbove[run.ID] = m.liveAbove[run.Parent]
	here, err := m.lookup(run.ID)
	switch {
	case err != nil:
		return err
	case here == nil:
		return m.insert(run)
	case here.Killed != 0:
		return nil
	case run.Killed != 0:
		m.added.Killed++
		return m.kill(here, ReasonKilled, &Killed{})
	case over(here, m.now) != "":
		m.lapse(here)
	case !m.repeated:
		return errLiveInBoth(run.ID)
	default:
		m.liveAbove[run.ID] = run.ID
	}
	return nil
}

func errLiveInBoth(id string) error {
	return errorf(CodeBadRequest, "nothing is imported: run %s is live here, and has another history in the old store, "+
		"whose limits it may lack; kill it here, and import again", id)
}

func (m *importer) insert(run *store.Run) error {
	if run.Depth > 0 {
		parent, err := m.existing(run.Parent)
		if err != nil {
			return err
		}
		if parent.Depth >= MaxDepth {
			return errorf(CodeBadRequest, "nothing is imported: run %s would have over %d ancestors", run.ID, MaxDepth)
		}
		if parent.Killed != 0 && run.Killed == 0 {
			run.Killed, run.Ended, run.Reason = m.now.Wall, m.now.Wall, ReasonParentEnded
		}
		run.Root, run.Depth, parent.HasChildren = parent.Root, parent.Depth+1, true
		m.save(parent)
	}
	run.TTL = m.ttl
	setLease(run, run.Expires, m.now)
	if run.Deadline.Wall != 0 {
		run.Deadline = limitAt(run.Deadline.Wall, m.now)
	}
	m.save(m.keep(run))
	m.lapse(run)
	m.added.Runs++
	line, err := m.lineage(run)
	if code, _ := overAbove(line, m.now); code == "" {
		m.added.Live++
	}
	return err
}

func (m *importer) addGrants(grants []*store.Grant) error {
	for _, grant := range grants {
		here, err := m.Grant(grant.Run, grant.Nonce)
		if err != nil {
			return err
		}
		if here == nil {
			here = grant
			m.added.Grants++
		}
		here.Used, here.Revoked = cmp.Or(here.Used, grant.Used), cmp.Or(here.Revoked, grant.Revoked)
		m.changes.Grants = append(m.changes.Grants, here)
	}
	return nil
}

func (m *importer) addCredentials(credentials []*store.Credential) error {
	for _, c := range credentials {
		here, err := m.Credential(c.ID)
		switch {
		case err != nil:
			return err
		case here == nil:
			here = c
			m.added.Credentials++
		case here.Hash != c.Hash:
			return errorf(CodeBadRequest, "nothing is imported: both stores have issued a credential %s; import into a new store", c.ID)
		}
		here.Revoked = cmp.Or(here.Revoked, c.Revoked)
		m.changes.Credentials = append(m.changes.Credentials, here)
	}
	return nil
}
