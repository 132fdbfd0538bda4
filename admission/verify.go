package admission

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"strconv"
	"strings"
	"sync"

	"github.com/deadbolt-supervisor/deadbolt/admission/evidence"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/mirror"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// Verification is the result of a Verify that found nothing wrong.
type Verification struct {
	// Head stands for all the evidence so far. Kept out of the reach of whoever
	// can write the store, it lets a later Verify prove that none was rewritten.
	Head     string `json:"head"`
	Records  int64  `json:"records"`
	Chains   int64  `json:"chains"`
	Pruned   int64  `json:"pruned"`   // records dropped by Prune
	Mirrored int64  `json:"mirrored"` // fewer than Records while the mirror catches up; 0 on a shared store
	// SetAside names files with former ends of the mirror that the store did not
	// vouch for. A power cut can cause one, and so can tampering.
	SetAside []string `json:"set_aside"`
}

// Verify checks every chain of evidence, and the mirror against the store. If
// kept is not empty it must be an earlier Head, and the evidence must still hold
// all that it did then. A record that was edited, removed or moved gives an
// error with the code evidence_broken. Verify changes nothing, and needs no
// more memory for a large store than for a small one.
func (o Operator) Verify(ctx context.Context, kept string) (Verification, error) {
	var keptSeq int64
	kept = strings.ToLower(strings.TrimSpace(strings.TrimPrefix(kept, "\uFEFF")))
	if kept != "" {
		seq, digest, _ := strings.Cut(kept, ":")
		n, err := strconv.ParseUint(seq, 10, 63)
		keptSeq = int64(n)
		if err != nil || len(digest) != 64 || strings.Trim(digest, "0123456789abcdef") != "" {
			return Verification{}, errorf(CodeBadRequest, "%q is not a head; one is a number, a colon and 64 hexadecimal digits",
				text.Shorten(kept, 100))
		}
	}
	settled, err := o.gate.store.Settled(ctx)
	if err != nil {
		return Verification{}, unavailable(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var mirrored int64
	var mirrorErr error
	var comparing sync.WaitGroup
	if o.gate.mirror != nil {
		comparing.Go(func() { mirrored, mirrorErr = o.gate.mirror.Compare(ctx) })
	}
	var a *audit
	err = o.gate.view(ctx, func(v *view) error {
		a = &audit{ctx: ctx, now: head{seq: settled, sum: sha256.New()}, then: head{seq: keptSeq, sum: sha256.New()}}
		if err := a.checkStore(v); err != nil {
			return err
		}
		if kept != "" && a.then.String() != kept {
			return a.explainMismatch()
		}
		return nil
	})
	if err != nil {
		cancel()
	}
	comparing.Wait()
	if errors.As(mirrorErr, new(mirror.Mismatch)) {
		mirrorErr = broken("%v", mirrorErr)
	}
	if err := cmp.Or(err, unavailable(mirrorErr)); err != nil {
		return Verification{}, err
	}
	a.Head = a.now.String()
	if o.gate.mirror != nil {
		// The comparison may have seen records that came after the audit began.
		a.Mirrored, a.SetAside = min(mirrored, a.Records), o.gate.mirror.SetAside()
	}
	return a.Verification, nil
}

func broken(format string, args ...any) error {
	return errorf(CodeEvidenceBroken, "%s", Printable(fmt.Sprintf(format, args...)))
}

// head is a hash over the last link that each chain had at record seq. A pruned
// chain leaves its last link behind, so pruning changes no later head.
type head struct {
	seq int64
	sum hash.Hash
}

func (h head) add(chain string, end store.Chain) {
	if end.Len > 0 {
		fmt.Fprintf(h.sum, "%s %d %x\n", chain, end.Len, end.Link)
	}
}

func (h head) String() string { return fmt.Sprintf("%d:%x", h.seq, h.sum.Sum(nil)) }

type audit struct {
	Verification
	ctx       context.Context
	now, then head
	announced int64  // records that prune records say were dropped
	straddler string // a run that went on after the kept head, and was then pruned
}

func (a *audit) checkStore(v *view) error {
	ledger, err := v.Ledger()
	if err != nil {
		return err
	}
	last, err := v.LastSeq()
	if err != nil {
		return err
	}
	a.now.seq = min(a.now.seq, last) // a head must stand for every record up to its number
	if err := a.checkChain(v, &store.Run{Meter: store.Meter{Chain: ledger.Chain}}); err != nil {
		return err
	}
	for after := ""; ; {
		roots, err := v.Roots(after, pageLength)
		if err != nil {
			return err
		}
		for _, root := range roots {
			if err := a.checkChain(v, root); err != nil {
				return err
			}
			after = root.ID
		}
		if len(roots) < pageLength {
			break
		}
	}
	if a.Pruned != a.announced {
		return broken("%d records are marked as pruned, but the store recorded the pruning of %d", a.Pruned, a.announced)
	}
	if ledger.Gapless && a.Records+a.Pruned != a.now.seq {
		return broken("the store has numbered %d records, but its chains account for %d: a run was removed, or a record added",
			a.now.seq, a.Records+a.Pruned)
	}
	held, err := v.RecordCount()
	if err == nil && held != a.Records {
		return broken("the store holds %d records, but its chains account for %d: a run was removed, or a record added", held, a.Records)
	}
	return err
}

// checkChain follows the chain of root, in which "" is the store-wide one.
func (a *audit) checkChain(v *view, root *store.Run) error {
	if illegible(root) {
		return root.Damage
	}
	name := "the store-wide chain"
	if root.ID != "" {
		name = "the chain of run " + root.ID
	}
	end, now, then := root.Pruned, root.Pruned, store.Chain{}
	if end.Seq <= a.then.seq {
		then = end
	} else if root.FirstSeq <= a.then.seq {
		a.straddler = root.ID
	}
	all := store.Query{Chain: &root.ID, After: -store.Forever, Through: store.Forever, Details: true}
	err := v.Records(all, func(r *store.Record) error {
		if !extend(&end, r) {
			return broken("%s breaks at record %d: it was edited or moved, or the one before it was removed", name, r.Seq)
		}
		if !detailIntact(r) {
			return broken("in %s, what was recorded of the call in record %d has been edited, added or removed", name, r.Seq)
		}
		if r.Seq <= a.now.seq {
			now = end
		}
		if r.Seq <= a.then.seq {
			then = end
		}
		a.Records++
		if r.Kind == string(evidence.Prune) {
			prune, _ := publicRecord(r).Fields() // a bad count shows in the total
			a.announced += prune.Records
		}
		return a.ctx.Err()
	})
	if err != nil {
		return err
	}
	if end != root.Chain {
		return broken("%s should end at record %d, but ends at record %d: its last records were removed or replaced",
			name, root.Chain.Seq, end.Seq)
	}
	a.Pruned += root.Pruned.Len
	if end.Len > 0 {
		a.Chains++
	}
	a.now.add(root.ID, now)
	a.then.add(root.ID, then)
	return nil
}

// extend moves end on to r, and reports whether r is truly the next link.
func extend(end *store.Chain, r *store.Record) bool {
	link := chain.Link(end.Link, chain.CID(r), r)
	*end = store.Chain{Len: end.Len + 1, Seq: r.Seq, Link: link}
	return link == r.Link
}

func (a *audit) explainMismatch() error {
	switch {
	case a.then.seq > a.now.seq:
		return broken("the head covers %d records, but the store has only %d: it was rolled back, or the head is another store's",
			a.then.seq, a.now.seq)
	case a.straddler != "":
		return broken("the head cannot be confirmed, because run %s went on after it was taken and has since been pruned; "+
			"check a later head", a.straddler)
	}
	return broken("the first %d records are not those that the head stands for: they were rewritten, or the head is another store's",
		a.then.seq)
}
