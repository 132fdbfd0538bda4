package meter

import (
	"slices"
	"sync"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// A request is admitted if its likely cost fits, so that a run can use nearly all
// of its cap. Beyond that it holds what a long reply with a cold cache would
// cost, if there is room, so that many at once do not pass the cap together.
const (
	likelyOutput = 256
	longOutput   = 8192
	// firstOutput stands for longOutput until a reply has shown what the run's are like.
	firstOutput = 32768

	recentReplies = 8
	cacheLife     = 5 * time.Minute
	// maxModels bounds a history, whatever names its clients make up.
	maxModels = 256
)

// A history holds the recent replies of each model.
type history struct {
	mu      sync.Mutex
	replies map[string][]pastReply
}

type pastReply struct {
	at     time.Time
	tokens int64 // as guessed from the request
	used   admission.Usage
}

func (h *history) add(q request, used admission.Usage) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.replies == nil || len(h.replies) > maxModels {
		h.replies = map[string][]pastReply{}
	}
	past := h.replies[q.model]
	h.replies[q.model] = append(slices.Clone(past[max(0, len(past)+1-recentReplies):]), pastReply{time.Now(), q.tokens, used})
}

func (h *history) of(model string) []pastReply {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.replies[model]
}

// estimate returns q's likely usage, which costs no less than any recent reply.
func (q request) estimate(prices Prices, past []pastReply) admission.Estimate {
	likely, long := counts{output: likelyOutput, tier: q.tier}, counts{output: longOutput, tier: q.tier}
	if len(past) == 0 {
		long.output = firstOutput
	}
	var dearest admission.Money
	for _, p := range past {
		dearest, likely.output = max(dearest, p.used.Cost), max(likely.output, p.used.Tokens.Output)
		// A request no shorter than one that used the cache is taken to carry on from it.
		cached := p.used.Tokens.CacheRead + p.used.Tokens.CacheWrite
		if cached > 0 && p.tokens <= q.tokens && time.Since(p.at) < cacheLife {
			share := float64(cached) / float64(cached+p.used.Tokens.Input)
			likely.cacheRead = max(likely.cacheRead, int64(share*float64(p.tokens)))
		}
	}
	likely.input, long.cacheWrite = q.tokens-likely.cacheRead, q.tokens
	long.output = max(long.output, 2*likely.output)
	switch {
	case q.endpoint == embeddings:
		likely.output, long.output = 0, 0
	case q.limit > 0:
		likely.output, long.output = min(likely.output, q.limit), min(long.output, q.limit)
	}
	e := admission.Estimate{Usage: prices.usage(q.model, likely)}
	e.Cost, e.Estimated = max(e.Cost, dearest), true
	e.Headroom = max(0, prices.usage(q.model, long).Cost-e.Cost)
	return e
}

// guess returns the charge for a reply that has no final usage. Thinking is
// hidden, so what passed is only a floor.
func (q request) guess(prices Prices, likely admission.Usage, seen reading, visible int64) admission.Usage {
	c := seen.counts
	if !seen.reported {
		c.input, c.cacheRead, c.tier = likely.Tokens.Input, likely.Tokens.CacheRead, q.tier
	}
	if q.endpoint != embeddings {
		c.output = max(c.output, visible, likely.Tokens.Output)
	}
	used := prices.usage(q.model, c)
	used.Cost, used.Estimated = max(used.Cost, likely.Cost), true
	return used
}
