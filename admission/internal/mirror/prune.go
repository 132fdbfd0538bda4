package mirror

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/chain"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/private"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// Lend gives the mirror's room on a full disk to use, and then writes the mirror
// anew, as far as there is room. It empties only a mirror that agrees with the
// store, so nothing is lost, not even the trace of an edit.
func (m *Mirror) Lend(ctx context.Context, use func() error) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	return m.locked(time.Minute, func(file *os.File) error {
		if _, err := m.Compare(ctx); err != nil {
			return err
		}
		if err := file.Truncate(0); err != nil {
			return err
		}
		used := use()
		return errors.Join(used, m.catchUp(context.WithoutCancel(ctx), file, store.Forever))
	})
}

// DropPruned replaces the mirror with one that lacks the pruned records. The
// other lines are copied as they are, so that an edit to one still shows.
func (m *Mirror) DropPruned(ctx context.Context) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	return m.locked(time.Minute, func(file *os.File) error {
		if err := m.catchUp(ctx, file, 0); err != nil {
			return err
		}
		draft, err := private.Open(m.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
		if err != nil {
			return err
		}
		defer os.Remove(draft.Name())
		err = m.store.View(ctx, func(r store.Reader) error {
			return copyUnpruned(ctx, draft, io.NewSectionReader(file, 0, store.Forever), r)
		})
		if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
			return err
		}
		return os.Rename(draft.Name(), m.path)
	})
}

func copyUnpruned(ctx context.Context, to io.Writer, from io.Reader, r store.Reader) error {
	out, lines := bufio.NewWriterSize(to, 256<<10), scanLines(from)
	prunedThrough := map[string]int64{}
	for lines.Scan() && ctx.Err() == nil {
		seq, chain, ok := chain.Locate(lines.Bytes())
		if _, known := prunedThrough[chain]; !known {
			root, err := r.Run(chain)
			if err != nil {
				return err
			}
			if len(prunedThrough) > 10_000 {
				clear(prunedThrough)
			}
			prunedThrough[chain] = 0
			if root != nil {
				prunedThrough[chain] = root.Pruned.Seq
			}
		}
		if !ok || seq > prunedThrough[chain] {
			_, _ = out.Write(lines.Bytes()) // bufio keeps the first error for Flush
		}
	}
	return errors.Join(lines.Err(), ctx.Err(), out.Flush())
}
