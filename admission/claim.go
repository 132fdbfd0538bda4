package admission

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Claim asks for a run to supervise.
type Claim struct {
	// ID names a new run, or a live one without an owner, which is adopted.
	// If empty, an id is generated.
	ID string
	// Name is one that many runs may bear.
	Name string
	// Singleton refuses the claim while another run of that Name is live, or is being stopped.
	Singleton bool `json:",omitzero"`
	// Parent makes the run a child. Only a child of Parent can then be adopted,
	// and Policy may only narrow it. Without Parent, a new run is a root whose
	// lease counts the time that this host is awake, and ends with its boot.
	Parent string
	// Deadline can only bring forward that of Parent or of an adopted run.
	Deadline time.Time
	// TTL is how long the run lives without a Keep. If zero, it is the Gate's.
	TTL    time.Duration
	Policy Policy
	// Tool, if set, must be admitted for the claim to succeed.
	Tool string
	// Owner says who supervises the run. The gate does not read it.
	Owner []byte
	// Host names the machine that the run is on, and Labels are what operators
	// select it by. A child has those of its parent, unless it is given others.
	// The name of a label is a token; see also [MaxLabels].
	Host   string
	Labels map[string]string
}

// Claimed is a run and an admission credential that lasts as long as it does.
type Claimed struct {
	Run    Run
	Secret string
}

// Claim makes or adopts a run, admits its launch and issues its credential, all
// in one commit. A refusal leaves no live run that the call made, and leaves a
// run that it was to adopt as it was. A denied launch matches [ErrDenied].
// Only after [ErrInDoubt] can an error leave a run that bears the Owner.
func (s Supervision) Claim(ctx context.Context, c Claim) (Claimed, error) {
	c.TTL = cmp.Or(c.TTL, s.gate.ttl)
	if err := cmp.Or(checkTTL("lease", c.TTL), c.Policy.Validate(), checkPlace(c.Host, c.Labels)); err != nil {
		return Claimed{}, err
	}
	for _, name := range [][2]string{{"run id", c.ID}, {"run name", c.Name}, {"run id", c.Parent}, {"tool", c.Tool}} {
		if name[1] != "" && !ValidToken(name[1]) {
			return Claimed{}, notToken(CodeBadRequest, name[0], name[1])
		}
	}
	c.Owner = bytes.Clone(c.Owner)
	if len(c.Owner) == 0 {
		c.Owner = []byte("{}")
	}
	a := &claiming{Claim: c, claimed: Claimed{Secret: RoleAdmission.newSecret()}}
	err := s.gate.update(ctx, store.Urgent, a.try)
	if errors.Is(err, ErrInDoubt) && a.refusal == nil {
		err = s.gate.resolve(ctx, a, err)
	}
	if err := cmp.Or(err, a.refusal); err != nil {
		return Claimed{}, err
	}
	return a.claimed, nil
}

// claiming is the state of one call to Claim.
type claiming struct {
	Claim
	claimed Claimed
	refusal error // which is committed, unlike the error of try
}

func (a *claiming) try(t *txn) error {
	a.refusal = nil
	run, before, err := t.claim(new(a.Claim))
	if err != nil {
		return err
	}
	line, err := t.lineage(run)
	if err != nil {
		return err
	}
	if err := cmp.Or(checkNames(a.Policy, line), checkRulesBind(run, a.Policy, false)); err != nil {
		return err
	}
	run.SecretHash = hashSecret(a.claimed.Secret)
	if a.Tool != "" {
		_, v, err := t.admit(&attempt{Request: Request{ID: newCallID(), Run: run.ID, Tool: a.Tool}})
		if err != nil {
			return err
		}
		if v.code != "" {
			a.refusal = &Error{Code: v.code, Message: "the launch is denied: " + v.detail, Err: ErrDenied}
			return t.disclaim(run, before)
		}
	}
	if before != nil {
		t.recordAdoption(run, a.Policy)
	}
	a.claimed.Run = publicRun(run, t.now)
	return nil
}

// resolve finds out what became of a claim whose commit was not answered, so
// that no run is left with an owner who has given up. It returns doubt if the
// store stays away.
func (g *Gate) resolve(ctx context.Context, a *claiming, doubt error) error {
	const patience, pause = 3 * time.Second, 100 * time.Millisecond
	a.ID = a.claimed.Run.ID
	for giveUp := time.Now().Add(patience); ctx.Err() == nil && time.Now().Before(giveUp); time.Sleep(pause) {
		if err := g.update(ctx, store.Urgent, a.retry); !errors.Is(err, ErrUnavailable) {
			return err
		}
	}
	return doubt
}

// retry is try, unless that has been committed.
func (a *claiming) retry(t *txn) error {
	a.refusal = nil
	// A claim shares this lock, so the first is over once we have it.
	if _, err := t.tx.LockLedger(); err != nil {
		return err
	}
	run, err := t.lookup(a.ID)
	if err != nil {
		return err
	}
	if run == nil || run.SecretHash != hashSecret(a.claimed.Secret) {
		return a.try(t)
	}
	line, err := t.lineage(run)
	if code, ended := overAbove(line, t.now); code != "" {
		a.refusal, run.Owner = errOver(code, ended.ID, code), nil // who will start nothing
		t.save(run)
	}
	a.claimed.Run = publicRun(run, t.now)
	return err
}

// claim makes the run or takes it over. For an adoption it also returns the
// run as it was.
func (t *txn) claim(c *Claim) (run, before *store.Run, err error) {
	deadline, err := newLimit(c.Deadline, t.now)
	if err != nil {
		return nil, nil, err
	}
	if c.Singleton {
		err = t.checkAlone(c)
	}
	if err := cmp.Or(err, t.checkArmed()); err != nil {
		return nil, nil, err
	}
	for generated := c.ID == ""; ; {
		if generated {
			c.ID = shortID("run-")
		}
		run, err = t.lookup(c.ID)
		if err != nil {
			return nil, nil, err
		}
		if run == nil {
			run, err = t.claimNew(c, deadline)
			return run, nil, err
		}
		if !generated {
			before = new(*run)
			return run, before, t.adopt(run, c, deadline)
		}
	}
}

// checkAlone fails if another run has the claim's name. Every claim shares the lock
// that this one takes alone, so none on any host comes between the look and the commit.
func (t *txn) checkAlone(c *Claim) error {
	// A run whose owner died never reports its end, and must not keep the name for good.
	const stopsWithin, enough = time.Minute, 10_000
	if c.Name == "" {
		return errorf(CodeBadRequest, "a singleton needs a name")
	}
	if _, err := t.tx.LockLedger(); err != nil {
		return err
	}
	t.now = t.Now()
	named, err := t.Named(c.Name, t.now.Wall, enough)
	for _, run := range named {
		switch {
		case run.ID == c.ID:
		case over(run, t.now) == "":
			return errorf(CodeBadRequest, "%s is running already, as %s, and this run is to be the only one", c.Name, run.ID)
		case run.Survivors || mayStillRun(run) && t.now.Wall-endedAt(run, t.now) < stopsWithin.Milliseconds():
			return errorf(CodeBadRequest, "%s has ended as %s, but may still have processes; 'deadbolt kill %[2]s' makes sure", c.Name, run.ID)
		}
	}
	return err
}

// Restate replaces the Owner of a claimed run, unless that has reported the run's end.
func (s Supervision) Restate(ctx context.Context, id string, owner []byte) error {
	return s.gate.updateRun(ctx, store.Routine, id, func(t *txn, run *store.Run) error {
		if run.Owner != nil && run.Outcome == nil && len(owner) > 0 {
			run.Owner = bytes.Clone(owner)
			t.save(run)
			t.announce(run)
		}
		return nil
	})
}

func (t *txn) claimNew(c *Claim, deadline store.Limit) (run *store.Run, err error) {
	var parent *store.Run
	if c.Parent == "" {
		run = &store.Run{ID: c.ID, Root: c.ID, Created: t.now.Wall, TTL: c.TTL.Milliseconds(), Boot: t.now.Boot}
	} else {
		parent, err = t.existing(c.Parent)
		if err != nil {
			return nil, err
		}
		if _, err := t.running(parent); err != nil {
			return nil, err
		}
		run, err = t.newChild(c.ID, parent, c.TTL)
		if err != nil {
			return nil, err
		}
	}
	if err := place(run, c); err != nil {
		return nil, err
	}
	run.Name, run.Owner, run.Deadline = c.Name, c.Owner, earlier(run.Deadline, deadline, t.now)
	t.create(run, parent)
	if !c.Policy.IsZero() {
		t.setPolicy(run, c.Policy)
	}
	return run, nil
}

func (t *txn) adopt(run *store.Run, c *Claim, deadline store.Limit) error {
	line, err := t.running(run)
	if err != nil {
		return err
	}
	if run.Owner != nil {
		return errorf(CodeBadRequest, "run %s has a supervisor already; choose another id, or use a name, which runs may share", run.ID)
	}
	if c.Parent != "" {
		if run.Parent != c.Parent {
			return errorf(CodeBadRequest, "run %s exists, and not under the enclosing run %s; choose another id", run.ID, c.Parent)
		}
		field := run.Policy.Widened(c.Policy)
		if field != "" {
			return errorf(CodeBadRequest, "that would widen the %s of run %s, which cannot be done from inside a run", field, run.ID)
		}
	}
	if err := place(run, c); err != nil {
		return err
	}
	run.Name, run.Owner, run.TTL = cmp.Or(c.Name, run.Name), c.Owner, c.TTL.Milliseconds()
	run.Policy = run.Policy.Replace(c.Policy)
	run.Deadline = earlier(run.Deadline, deadline, t.now)
	t.save(run)
	if c.Tool != "" && decide(&attempt{Request: Request{Run: run.ID, Tool: c.Tool}}, facts{now: t.now, line: line}).code != "" {
		return nil // a launch that may be denied renews nothing
	}
	_, err = t.renew(line)
	return err
}

func (t *txn) recordAdoption(run *store.Run, p Policy) {
	t.record(run, evidence.Adopt, payload{Deadline: evidence.OrNull(ceilSeconds(run.Deadline.Wall))})
	if !p.IsZero() {
		t.setPolicy(run, p)
	}
	t.announce(run)
}

// disclaim undoes a claim whose launch was denied, and keeps the evidence.
func (t *txn) disclaim(run, before *store.Run) error {
	if before != nil {
		before.Meter, before.Asked = run.Meter, run.Asked
		*run = *before
		return nil
	}
	run.Owner, run.SecretHash, run.Asked, t.changes.Requests = nil, "", false, nil
	return t.kill(run, ReasonRefused, &Killed{})
}

// running returns the lineage of run, or why a command may not start under it.
func (t *txn) running(run *store.Run) ([]*store.Run, error) {
	line, err := t.lineage(run)
	if err != nil {
		return nil, err
	}
	if code, ended := overAbove(line, t.now); code != "" {
		return nil, errOver(code, ended.ID, code)
	}
	for _, r := range line {
		if r.Paused || r.Capped {
			return nil, errorf(CodePaused, "run %s is paused; 'deadbolt resume %[1]s' lets it go on", r.ID)
		}
	}
	return line, nil
}
