// Package store is the seam between the gate's rules and a database. A store
// loads rows and commits changes; it decides nothing.
package store

import (
	"context"
	"errors"
	"syscall"
)

// ErrInDoubt matches the error of an Update whose commit was sent and not answered.
var ErrInDoubt = errors.New("it is not known whether the change was made")

// IsFull reports whether err comes from a full disk or a used-up quota.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// Store is a database of runs and evidence, shared between processes.
type Store interface {
	// Update calls change and commits what it returns, all or nothing.
	// From the moment change loads a run by its id until the commit, nobody else
	// may change that run's tree, nor its grants, requests, credentials or chain.
	// Loading the Ledger likewise holds the store-wide chain and the halt.
	// change is called anew if the store had to undo it for another writer.
	// An error from change is returned as it is, and nothing is committed.
	// change may be called on another goroutine.
	Update(ctx context.Context, p Priority, change func(Tx) (*Changes, error)) error
	// View calls read on one snapshot. It blocks no writer.
	View(ctx context.Context, read func(Reader) error) error
	// Settled returns a number at or below which no record is still to come.
	// Unrelated chains may be committed out of the order of their numbers.
	Settled(ctx context.Context) (int64, error)
	Close() error
}

type subjectKey struct{}

// About tells a store that a Routine change is about this run, so that it may
// share a commit with others that are.
func About(ctx context.Context, run string) context.Context {
	return context.WithValue(ctx, subjectKey{}, run)
}

// Subject returns the run that was given to About, or "".
func Subject(ctx context.Context) string {
	run, _ := ctx.Value(subjectKey{}).(string)
	return run
}

// Priority orders writers that compete for a lock.
type Priority int

const (
	// Routine changes, such as admissions, may share a commit.
	Routine Priority = iota
	// Urgent changes, such as a kill or a renewal, go first, and may use the
	// room that a store keeps back on a full disk.
	Urgent
)

// Reader loads rows. A missing row is nil and no error, and a run that cannot be
// read comes with its Damage. The caller may change the fields of a row, but not
// the contents of its slices and maps.
type Reader interface {
	// Now is the time, read after the locks so far were taken.
	Now() Time
	Ledger() (*Ledger, error)
	// LastSeq is the number of the newest record.
	LastSeq() (int64, error)
	// RecordCount counts them all, and takes time to match.
	RecordCount() (int64, error)

	Run(id string) (*Run, error)
	// Runs calls each for the runs whose Until is after the given time, by id.
	Runs(after int64, each func(*Run) error) error
	// Roots returns up to limit runs that head a chain, by id, after the given id.
	Roots(after string, limit int) ([]*Run, error)
	// Children returns the runs under parent whose Until is after the given time, by id.
	Children(parent string, after int64) ([]*Run, error)
	// Named returns the runs of that name whose Until is after the given time,
	// the latest first, and at most limit of them.
	Named(name string, after int64, limit int) ([]*Run, error)
	// Ended returns the runs whose Until is from since to until and whose name or id,
	// in lower case, holds text: the latest first, and at most limit of them.
	Ended(since, until int64, text string, limit int) ([]*Run, error)
	Tallies(run string) ([]Tally, error)
	// Bills returns those that the runs have, in any order.
	Bills(runs []string) ([]*Bill, error)

	Credential(id string) (*Credential, error)
	CredentialByHash(hash string) (*Credential, error)
	Credentials() ([]*Credential, error)
	Grant(run, nonce string) (*Grant, error)

	Request(id string) (*Request, error)
	// Requests returns those of one run, or of all for "", oldest first and
	// without their arguments.
	Requests(run string) ([]*Request, error)

	// Records calls each for the selected records. The Record is reused.
	Records(q Query, each func(*Record) error) error
}

// First turns the rows that a key selects into the result of a Reader.
func First[T any](rows []*T, err error) (*T, error) {
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0], nil
}

// Tx is the Reader of an Update.
type Tx interface {
	Reader
	// NextSeq numbers a new record. Numbers rise within every chain.
	NextSeq() (int64, error)
	// Lock holds the trees of many runs. The listings Runs and Roots hold none,
	// so what is to be changed must be locked and then loaded by its id.
	Lock(ids []string) error
	// LockLedger is Ledger for a change that writes it. It should come before
	// any run is loaded, as should Ledger.
	LockLedger() (*Ledger, error)
	// Write stores part of an Urgent change now, so that a large one needs little
	// memory. It is committed with the rest, or not at all.
	Write(part *Changes) error
}

// UnknownPrefix begins the names of the chains that hold the denials of unknown
// runs. They sort before ")", and every run's id after it.
const UnknownPrefix = "(unknown)"

// Query selects records by After < Seq <= Through.
type Query struct {
	After, Through int64
	Chain          *string // only this chain
	Unknown        bool    // only chains that no run heads: the store-wide one, and those named with UnknownPrefix
	Run            string  // only this run's
	Except         string  // not those of this kind
	Details        bool    // load each Detail; needs Chain
	Limit          int     // 0 is no limit
	Backward       bool    // newest first
}

// Prefix is the records of a chain up to and with the one numbered Through.
type Prefix struct {
	Chain   string
	Through int64
}

// Changes is what one Update writes. Rows replace those with the same key.
type Changes struct {
	Runs        []*Run
	Meters      []*Run // runs of which only the Meter changed
	Ledger      *Ledger
	Records     []*Record
	Tallies     []Tally // added to what is stored
	Bills       []*Bill
	Credentials []*Credential
	Grants      []*Grant
	Requests    []*Request // stored without Arguments, the old ones are erased

	DropRequests []string // by id; their arguments are erased
	DropRecords  []Prefix
	DropTallies  []string // by run

	// Wake names the roots whose watchers must look again. Those who watch
	// everything are woken by any, and by "".
	Wake []string

	// Sync asks that the commit, and every one before it, outlast a power
	// cut before Update returns. Other commits outlast a crash of the process.
	Sync bool
}
