package store

import (
	"cmp"
	"math"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Forever is later than every time, and above every record's number.
const Forever int64 = math.MaxInt64

// Time is a reading of the clocks. All stored times are in milliseconds, and
// amounts of money in millionths of a dollar.
type Time struct {
	Wall   int64
	Boot   string // empty if the store's time is not this host's
	Uptime int64
	Awake  int64
}

// Run is one run. A store keeps the fields that have a JSON name as one
// document, into which it never looks.
type Run struct {
	ID     string `json:"-"`
	Parent string `json:"-"`
	Name   string `json:"-"`
	// Until is when the run ended, or the latest that it can end if nothing
	// more is written. It lets listings skip ended runs.
	Until int64 `json:"-"`
	Meter `json:"-"`
	// Damage is set if the document could not be read in full. Such a run may be
	// listed and ended, and nothing else.
	Damage *Damage `json:"-"`

	Root      string `json:"root"` // heads the tree and its chain of evidence
	Depth     int    `json:"depth,omitzero"`
	SwarmTask string `json:"swarm_task,omitzero"`
	Created   int64  `json:"created"`

	Host   string            `json:"host,omitzero"`
	Labels map[string]string `json:"labels,omitzero"`

	HasChildren bool `json:"has_children,omitzero"`

	Activity bool   `json:"activity,omitzero"`
	TTL      int64  `json:"ttl"`
	Expires  int64  `json:"expires"`             // on the Awake clock if Boot is set
	Boot     string `json:"lease_boot,omitzero"` // the boot that a host lease belongs to
	Deadline Limit  `json:"deadline,omitzero"`
	// WallLease is Expires for a lease on the wall clock, in the form that
	// setting that clock back does not put off.
	WallLease Limit `json:"wall_lease,omitzero"`

	// Over is why the run ended, once that has been seen. Being stored, it
	// holds when a clock is set back.
	Over   string `json:"over,omitzero"`
	Reason string `json:"reason,omitzero"`
	Ended  int64  `json:"ended,omitzero"`
	Killed int64  `json:"killed,omitzero"` // when
	// Hurried asks the owner of a killed run to give its work no time to wind up.
	Hurried bool `json:"hurried,omitzero"`

	Paused bool `json:"paused,omitzero"` // by an operator
	Capped bool `json:"capped,omitzero"` // paused by its spend cap

	Policy    policy.Policy `json:"policy,omitzero"`
	Clips     []Clip        `json:"clips,omitzero"`
	Approvals []string      `json:"approvals,omitzero"`
	ExactOnly []string      `json:"exact_only,omitzero"`
	Asked     bool          `json:"asked,omitzero"` // it may have requests

	SecretHash string `json:"secret_hash,omitzero"` // of its owner's credential
	Owner      []byte `json:"owner,omitzero"`
	Outcome    []byte `json:"outcome,omitzero"`
	Survivors  bool   `json:"survivors,omitzero"` // its Outcome leaves work to be stopped

	Pruned Chain `json:"pruned,omitzero"` // the part of a root's chain that was dropped
}

// Limit is a time on the wall clock and, within one boot, on the Uptime clock.
type Limit struct {
	Wall   int64  `json:"wall"`
	Boot   string `json:"boot,omitzero"`
	Uptime int64  `json:"uptime,omitzero"`
}

// Meter is the part of a run that changes with every admission.
type Meter struct {
	Calls    int64 // allowed in the subtree
	Spent    int64 // in the subtree
	OwnSpent int64
	// The run's own records lie between these numbers.
	FirstSeq, LastSeq int64
	Chain             Chain // of a root
}

// Chain is the end of a chain of records.
type Chain struct {
	Len  int64    `json:"len"`
	Seq  int64    `json:"seq"`
	Link [32]byte `json:"link"`
}

// Clip is a withdrawn tool, and the record that says so.
type Clip struct {
	Tool string `json:"tool"`
	CID  string `json:"cid"`
}

// Ledger is the store's one row about itself.
type Ledger struct {
	ID         string `json:"id"` // random, and fixed when the store is made
	Chain      Chain  `json:"chain"`
	Halted     int64  `json:"halted,omitzero"` // since when
	HaltReason string `json:"halt_reason,omitzero"`
	// Gapless says that the store skips no number when it numbers records.
	Gapless bool `json:"gapless,omitzero"`
}

// Record is one piece of evidence.
type Record struct {
	Seq      int64
	Chain    string // a root's id, or "" for the store-wide chain
	Run      string
	Time     int64
	Class    string
	Kind     string
	Payload  []byte // JSON with sorted keys
	Premises string // content ids, joined by commas
	Dest     *string
	Note     string
	Link     [32]byte
	// Detail is kept beside the record, and is erased with it. Only a Query with Details loads it.
	Detail []byte
}

// Tally counts a run's decisions of one kind.
type Tally struct {
	Run, Tool, Code string
	Count, Last     int64
}

// AddTally returns the tallies of one run with another added, sorted by tool and code.
func AddTally(tallies []Tally, more Tally) []Tally {
	at, found := slices.BinarySearchFunc(tallies, more, func(a, b Tally) int {
		return cmp.Or(cmp.Compare(a.Tool, b.Tool), cmp.Compare(a.Code, b.Code))
	})
	if !found {
		return slices.Insert(tallies, at, more)
	}
	more.Count += tallies[at].Count
	tallies[at] = more
	return tallies
}

// Credential is a secret's hash and what the secret is good for.
type Credential struct {
	ID      string `json:"id"`
	Hash    string `json:"hash"`
	Run     string `json:"run"`
	Role    string `json:"role"`
	Expires int64  `json:"expires"`
	Revoked int64  `json:"revoked,omitzero"`
}

// Grant lets one exact action through.
type Grant struct {
	Run         string `json:"run"`
	Nonce       string `json:"nonce"`
	Tool        string `json:"tool"`
	Fingerprint string `json:"fingerprint"`
	Expires     int64  `json:"expires"`
	Used        int64  `json:"used,omitzero"`
	Revoked     int64  `json:"revoked,omitzero"`
}

// Request is a call that waits for an operator, or has had an answer.
type Request struct {
	ID          string  `json:"id"`
	Run         string  `json:"run"`
	Tool        string  `json:"tool"`
	Dest        *string `json:"dest,omitzero"`
	Cost        int64   `json:"cost,omitzero"`
	Fingerprint string  `json:"fingerprint"`
	Size        int     `json:"size,omitzero"` // of the arguments
	State       string  `json:"state"`
	Reason      string  `json:"reason,omitzero"`
	Created     int64   `json:"created"`
	Expires     int64   `json:"expires"`
	Arguments   []byte  `json:"-"`
}

// MaxDepth is the most ancestors that a run can have.
const MaxDepth = 64

// sound reports whether the gate could have written r.
func (r *Run) sound() bool {
	return min(r.Calls, r.Spent, r.OwnSpent) >= 0 && r.Policy.CheckAmounts() == nil &&
		r.Root != "" && r.Depth >= 0 && r.Depth <= MaxDepth && (r.Depth == 0) == (r.Root == r.ID)
}
