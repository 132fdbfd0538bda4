package admission

import (
	"context"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// maxSafeInteger is the largest integer that every JSON reader holds exactly.
const maxSafeInteger = 1<<53 - 1

// over says why a run is over by its own state and clocks, or "" if it is not.
func over(run *store.Run, now store.Time) Code {
	switch {
	case run.Killed != 0:
		return CodeKilled
	case run.Over == string(CodeDeadlineExceeded) || reached(run.Deadline, now):
		return CodeDeadlineExceeded
	case run.Over != "" || expiry(run, now) <= now.Wall:
		return CodeLeaseExpired
	}
	return ""
}

// overAbove is over for a whole lineage. It also returns the run that is over.
func overAbove(line []*store.Run, now store.Time) (Code, *store.Run) {
	for _, run := range line {
		if code := over(run, now); code != "" {
			return code, run
		}
	}
	return "", nil
}

func reached(limit store.Limit, now store.Time) bool {
	return limit.Wall != 0 && wallTime(limit, now) <= now.Wall
}

// wallTime is when limit falls by today's wall clock. Setting that clock back
// does not put it off.
func wallTime(limit store.Limit, now store.Time) int64 {
	// The two clocks are read apart and rounded, so they differ a little even
	// if neither was set.
	const jitter = 50
	if byUptime := now.Wall + (limit.Uptime - now.Uptime); limit.Boot != "" && limit.Boot == now.Boot && byUptime < limit.Wall-jitter {
		return byUptime
	}
	return limit.Wall
}

// expiry is when the lease runs out, by the wall clock.
func expiry(run *store.Run, now store.Time) int64 {
	switch run.Boot {
	case "":
		return leaseEnd(run, now)
	case now.Boot:
		return now.Wall + (run.Expires - now.Awake)
	}
	return min(run.Created, now.Wall) // a host lease does not outlive its boot
}

// leaseEnd is when the lease runs out, on the lease's clock.
func leaseEnd(run *store.Run, now store.Time) int64 {
	if run.WallLease.Wall == 0 {
		return run.Expires
	}
	return wallTime(run.WallLease, now)
}

// setLease makes the lease run out at expires, on the lease's clock.
func setLease(run *store.Run, expires int64, now store.Time) {
	run.Expires = expires
	if run.Boot == "" && now.Boot != "" {
		run.WallLease = limitAt(expires, now)
	}
}

// extend renews the lease until expires, unless it lasts longer already.
func (t *txn) extend(run *store.Run, expires int64) {
	if expires > leaseEnd(run, t.now) {
		setLease(run, expires, t.now)
		t.save(run)
	}
}

// window is the expiry that a renewal now would give, on the lease's clock.
func window(run *store.Run, now store.Time) int64 {
	if run.Boot != "" {
		return now.Awake + run.TTL
	}
	expires := now.Wall + run.TTL
	if run.Owner == nil && run.TTL%1000 == 0 {
		expires -= expires % 1000 // callers are told whole seconds
	}
	if run.Deadline.Wall != 0 {
		return min(expires, run.Deadline.Wall)
	}
	return expires
}

func until(run *store.Run) int64 {
	switch {
	case mayStillRun(run):
		return store.Forever
	case run.Ended != 0:
		return run.Ended
	case run.Boot != "":
		return store.Forever
	}
	return run.Expires
}

// mayStillRun reports whether the run's owner has yet to say that its work is gone.
func mayStillRun(run *store.Run) bool {
	return run.Owner != nil && (run.Outcome == nil || run.Survivors)
}

// endedAt is when a run that is over by its clocks became so.
func endedAt(run *store.Run, now store.Time) int64 {
	if run.Ended != 0 {
		return run.Ended
	}
	at := min(now.Wall, expiry(run, now))
	if run.Deadline.Wall != 0 {
		at = min(at, wallTime(run.Deadline, now))
	}
	return at
}

// lapse stores that a run is over by its clocks, if it is, so that no clock
// can bring it back.
func (t *txn) lapse(run *store.Run) {
	if code := over(run, t.now); code != "" && run.Ended == 0 {
		run.Over, run.Reason, run.Ended = string(code), string(code), endedAt(run, t.now)
		// A lease that ran out early stays the reason after the deadline.
		if code == CodeDeadlineExceeded && run.Ended < wallTime(run.Deadline, t.now) {
			run.Reason = string(CodeLeaseExpired)
		}
		t.save(run)
		t.announce(run)
	}
}

func newLimit(deadline time.Time, now store.Time) (store.Limit, error) {
	if deadline.IsZero() {
		return store.Limit{}, nil
	}
	if deadline.Unix() > maxSafeInteger {
		return store.Limit{}, errorf(CodeBadRequest, "the deadline is too far off; the latest is %d in Unix seconds", maxSafeInteger)
	}
	if deadline.Unix() <= 0 || deadline.UnixMilli() <= now.Wall {
		return store.Limit{}, errorf(CodeBadRequest, "the deadline %s has passed; give one in the future",
			deadline.UTC().Format(time.RFC3339))
	}
	return limitAt(deadline.UnixMilli(), now), nil
}

func limitAt(wall int64, now store.Time) store.Limit {
	return store.Limit{Wall: wall, Boot: now.Boot, Uptime: now.Uptime + (wall - now.Wall)}
}

func earlier(a, b store.Limit, now store.Time) store.Limit {
	if a.Wall == 0 || b.Wall != 0 && wallTime(b, now) < wallTime(a, now) {
		return b
	}
	return a
}

// Renew extends the lease of a supervised root and of its live descendants, on
// the strength of the Caller's supervisor credential. It returns ErrUnauthorized,
// ErrKilled, or ErrBadRequest if the lease or the deadline has run out.
func (c Caller) Renew(ctx context.Context, id string) error {
	if err := checkToken("run id", id); err != nil {
		return err
	}
	return c.gate.update(ctx, store.Urgent, func(t *txn) error {
		if err := t.authenticate(RoleSupervisor, c.secret, id); err != nil {
			return err
		}
		run, err := t.unkilled(id)
		if err != nil {
			return err
		}
		if code := over(run, t.now); code != "" {
			t.lapse(run)
			t.refusal = errOver(CodeBadRequest, id, code)
			return nil
		}
		renewed, err := t.renew([]*store.Run{run})
		t.record(run, evidence.Renew, payload{ExpiresAt: new(ceilSeconds(expiry(run, t.now))), Renewed: renewed})
		return err
	})
}

// Keep is the renewal of a run's owner: it needs no credential and leaves no
// record. It renews live descendants too. It returns [ErrOver] once the run or
// an ancestor has ended, and ErrUnavailable if it is worth another try.
func (s Supervision) Keep(ctx context.Context, id string) error {
	return s.gate.update(ctx, store.Urgent, func(t *txn) error {
		line, err := t.ancestry(t.lookup(id))
		if line == nil {
			t.refusal = errOver(CodeNoLease, id, CodeNoLease)
			return err
		}
		if code, ended := overAbove(line, t.now); code != "" {
			t.lapse(ended)
			t.refusal = errOver(code, ended.ID, code)
			return nil
		}
		if _, err := t.renew(line); err != nil {
			return err
		}
		return t.sweepRequests(line[0])
	})
}

// renew extends the lease of line[0] and of its live descendants, and returns
// their ids.
func (t *txn) renew(line []*store.Run) (renewed []string, err error) {
	expires := window(line[0], t.now)
	if len(line) > 1 && !line[0].Activity {
		expires = min(expires, leaseEnd(line[1], t.now))
	}
	expires = max(expires, leaseEnd(line[0], t.now))
	tree, err := t.subtree(line[0], t.now.Wall)
	for _, run := range tree {
		if over(run, t.now) != "" {
			t.lapse(run)
			continue
		}
		renewed = append(renewed, run.ID)
		t.extend(run, expires)
	}
	return renewed, err
}
