package meter

import (
	"cmp"
	_ "embed" // the list prices
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// Prices is the content of a price file.
type Prices struct {
	Date   string           `json:"date,omitzero"`
	Source string           `json:"source,omitzero"`
	Models map[string]Price `json:"models,omitzero"`
}

// A Price is in dollars for a million tokens. Input and Output are required.
type Price struct {
	Input  *float64 `json:"input,omitzero"`
	Output *float64 `json:"output,omitzero"`
	// By default these are 1, 1.25 and 2 times Input.
	CacheRead    *float64 `json:"cache_read,omitzero"`
	CacheWrite   *float64 `json:"cache_write,omitzero"`
	CacheWrite1h *float64 `json:"cache_write_1h,omitzero"`
	// Search is in dollars for one search by the vendor's servers, by default 0.01.
	Search *float64 `json:"search,omitzero"`
	// Fast is the factor of the fast or priority tier, by default 2.
	Fast       *float64    `json:"fast,omitzero"`
	LongPrompt *LongPrompt `json:"long_prompt,omitzero"`
}

// LongPrompt prices the whole of a request whose prompt has more than Over
// tokens. The prices of the cache rise in step with Input.
type LongPrompt struct {
	Over   int64   `json:"over"`
	Input  float64 `json:"input"`
	Output float64 `json:"output"`
}

//go:embed prices.json
var listFile []byte

var listPrices = sync.OnceValue(func() (list Prices) {
	_ = json.Unmarshal(listFile, &list) // a test reads it strictly
	return list
})

// unknownPrice is well above that of any agent's default model.
var unknownPrice = Price{Input: new(15.0), Output: new(75.0)}

// Validate refuses a price that is missing or cannot be meant.
func (p Prices) Validate() error {
	if len(p.Models) == 0 {
		return errors.New(`it prices no model; write {"models": {"NAME": {"input": 3, "output": 15}}}`)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Models)) {
		err := p.Models[name].validate()
		if !modelPattern().MatchString(name) {
			err = errors.New("write the name as requests give it, with no spaces or wildcards")
		}
		if err != nil {
			return fmt.Errorf("model %.140q: %w", name, err)
		}
	}
	return nil
}

func (p Price) validate() error {
	if p.Input == nil || p.Output == nil {
		return errors.New(`give both "input" and "output", in dollars for a million tokens`)
	}
	prices := []*float64{p.Input, p.Output, p.CacheRead, p.CacheWrite, p.CacheWrite1h, p.Search}
	long := p.LongPrompt
	if long != nil {
		if long.Over <= 0 || long.Input < *p.Input || long.Output < *p.Output {
			return errors.New(`"long_prompt" needs "over", in tokens, and an "input" and "output" no lower than the usual ones`)
		}
		prices = append(prices, &long.Input, &long.Output)
	}
	for _, price := range prices {
		if price != nil && *price != 0 && (*price < 0.001 || *price > 10_000) {
			return fmt.Errorf("%v is out of range; give 0, or 0.001 to 10000 dollars for a million tokens", *price)
		}
	}
	if or(p.Fast, 1) < 1 || or(p.Fast, 1) > 100 {
		return errors.New(`"fast" is a factor, from 1 to 100`)
	}
	return nil
}

var (
	// modelPattern keeps whatever else a client or server may put there out of the records.
	modelPattern = lazyPattern(`^[\w.:/@\[\]+-]{1,128}$`)
	// variantPattern matches the endings that name a snapshot or variant at the same price.
	variantPattern = lazyPattern(`(-\d{8}|-\d{4}-\d\d-\d\d|-latest|-customtools|\[1m\])+$`)
)

func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// find returns the first of the names that has a price, in p or else in the list.
// It never goes by a prefix, as gpt-5-pro costs twelve times what gpt-5 does.
func (p Prices) find(names ...string) (model string, price Price, known bool) {
	names = slices.DeleteFunc(names, func(name string) bool { return !modelPattern().MatchString(name) })
	for _, table := range []Prices{p, listPrices()} {
		for _, name := range names {
			bare := name[strings.LastIndexByte(name, '/')+1:]
			for _, key := range []string{name, bare, variantPattern().ReplaceAllString(bare, "")} {
				price, known = table.Models[key]
				if known {
					return key, price, true
				}
			}
		}
	}
	return cmp.Or(append(names, "(unnamed)")...), unknownPrice, false
}

// counts is what one model did for a request. No token is counted in two fields.
type counts struct {
	model                               string
	input, output                       int64
	cacheRead, cacheWrite, cacheWrite1h int64
	searches                            int64
	tier                                string
	inUS                                bool
}

func (c counts) prompt() int64 { return c.input + c.cacheRead + c.cacheWrite + c.cacheWrite1h }

func (p Price) cost(c counts) admission.Money {
	in, out := *p.Input, *p.Output
	read, write, write1h := or(p.CacheRead, in), or(p.CacheWrite, 1.25*in), or(p.CacheWrite1h, 2*in)
	long := p.LongPrompt
	if long != nil && c.prompt() > long.Over {
		rise := long.Input / max(in, 0.001)
		in, out, read, write, write1h = long.Input, long.Output, rise*read, rise*write, rise*write1h
	}
	// A dollar for a million tokens is one unit of Money for a token.
	cost := in*float64(c.input) + out*float64(c.output) +
		read*float64(c.cacheRead) + write*float64(c.cacheWrite) + write1h*float64(c.cacheWrite1h)
	switch c.tier {
	case "flex":
		cost *= 0.5
	case "fast", "priority":
		cost *= or(p.Fast, 2)
	case "ultrafast":
		cost *= 6
	}
	if c.inUS {
		cost *= 1.1
	}
	cost += or(p.Search, 0.01) * float64(c.searches) * float64(admission.Dollar)
	// It rounds up, but not what is only the error of binary fractions.
	return admission.Money(min(math.Ceil(cost-1e-4), float64(admission.MaxMoney)))
}

// usage prices the parts of a reply to a request for the model asked. The first
// part names the whole.
func (p Prices) usage(asked string, parts ...counts) (u admission.Usage) {
	for i, c := range parts {
		names := []string{c.model, asked}
		if i > 0 && c.model != "" {
			names = names[:1]
		}
		model, price, known := p.find(names...)
		u.Model, u.UnknownModel = cmp.Or(u.Model, model), u.UnknownModel || !known
		u.Cost = min(u.Cost+price.cost(c), admission.MaxMoney)
		u.Tokens.Input += c.input
		u.Tokens.Output += c.output
		u.Tokens.CacheRead += c.cacheRead
		u.Tokens.CacheWrite += c.cacheWrite + c.cacheWrite1h
	}
	return u
}

func or[T any](given *T, otherwise T) T {
	if given == nil {
		return otherwise
	}
	return *given
}
