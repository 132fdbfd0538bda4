package meter

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
)

// An Account is what the meter must know to serve one run.
type Account struct {
	// Capped says that the run has a cap of its own. Otherwise its requests are
	// estimated together with those of the run above it.
	Capped bool
	// Upstreams holds base URLs by the names of their routes. See [Account.Route].
	Upstreams map[string]string
	// Assumed holds the upstreams that are there only because the job named none.
	Assumed []string
	Network Network
	// Prices come before the list's. A run below a metered one has that one's.
	Prices Prices
	// Keys holds keys by the names of their variables. See [Account.HideKeys].
	Keys map[string]string
	// KeyOrigins names more variables that hold keys, each with the only servers that get it, as https://host.
	KeyOrigins map[string][]string
}

// Route adds an upstream, and returns the base URL that stands for it at the
// meter on address. That holds no secret, since clients print it. The name begins
// with the vendor's or its agent's, such as openai or codex.
func (a *Account) Route(address, name, upstream string) string {
	base := "http://" + address + "/"
	if strings.HasPrefix(upstream, base) { // a second pass would be charged again
		return upstream
	}
	if a.Upstreams == nil {
		a.Upstreams = map[string]string{}
	}
	name = strings.Map(func(c rune) rune {
		if c < 'a' || c > 'z' {
			return '-'
		}
		return c
	}, name)
	name = fmt.Sprintf("%.40s-%.4x", name, sha256.Sum256([]byte(upstream)))
	a.Upstreams[name] = upstream
	return base + name
}

// Variables routes the vendors' SDKs through the meter on address, and returns
// the NAME=value pairs that a job needs for that. getenv reads the job's own.
func (a *Account) Variables(address string, getenv func(string) string) (pairs []string) {
	a.Network = networkOf(getenv)
	for _, v := range vendors {
		upstream := strings.TrimSpace(getenv(v.variables[0]))
		if upstream == "" {
			upstream, a.Assumed = v.upstream, append(a.Assumed, v.upstream)
		}
		pairs = append(pairs, v.variables[0]+"="+a.Route(address, v.names[0], upstream))
	}
	// The agents send even loopback traffic to a proxy, unless it is excepted.
	const loopback = "127.0.0.1"
	direct := a.Network.NoProxy
	if direct != "*" && !slices.Contains(strings.Split(direct, ","), loopback) {
		direct = strings.TrimPrefix(direct+","+loopback, ",")
	}
	return append(pairs, "NO_PROXY="+direct, "no_proxy="+direct)
}

// maxRoutes bounds what a job can add.
const maxRoutes = 256

// An account is an Account that is being served.
type account struct {
	ctx        context.Context
	run        string
	parent     *account
	transport  http.RoundTripper
	prices     Prices
	history    *history
	keys       map[string]string
	keyOrigins map[string][]string
	// chosen holds the places that the run, or one above it, was launched with. Only they get its keys.
	chosen map[place]bool
	routes map[string]*route // guarded by Meter.mu

	// These count the requests of the runs below too.
	open    atomic.Int64
	stirred atomic.Int64 // when one last moved, as the time since loaded
}

// A Fence says whether a confined job may have the meter reach a host for it. Nil allows any.
type Fence func(host string) bool

// Open serves a run until ctx ends, which cuts its streams. The lineage names
// the run and then those above it, whose routes it may use as well.
func (m *Meter) Open(ctx context.Context, lineage []string, spec Account, fence Fence) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := &account{
		ctx: ctx, run: lineage[0], prices: spec.Prices, history: new(history), keys: spec.Keys, keyOrigins: spec.KeyOrigins,
		chosen: map[place]bool{}, routes: map[string]*route{},
	}
	if m.accounts[a.run] != nil {
		return fmt.Errorf("run %s is metered already", a.run)
	}
	for _, run := range lineage[1:] {
		if a.parent == nil {
			a.parent = m.accounts[run]
		}
	}
	// A proxy of a confined job's choosing could lead it round the fence, or show it a hidden key.
	switch {
	case a.parent != nil && (fence != nil || a.parent.hidesKeys()):
		a.transport = a.parent.transport
	case fence != nil:
		a.transport = networkOf(os.Getenv).transport(ctx)
	default:
		a.transport = spec.Network.transport(ctx)
	}
	err := a.inherit(spec)
	if err == nil {
		err = a.addRoutes(spec.Upstreams, fence)
	}
	if err != nil {
		return err
	}
	for _, rt := range a.routes {
		a.chosen[rt.place] = true
		rt.assumed = rt.place.vendor != nil && slices.Contains(spec.Assumed, rt.target.String())
	}
	if m.accounts == nil {
		m.accounts = map[string]*account{}
	}
	m.accounts[a.run] = a
	return nil
}

// inherit takes over what a run may not choose below a metered one.
func (a *account) inherit(spec Account) error {
	if a.parent == nil {
		return nil
	}
	own, _ := json.Marshal(spec.Prices.Models, json.Deterministic(true)) // they were read as JSON
	above, _ := json.Marshal(a.parent.prices.Models, json.Deterministic(true))
	if len(spec.Prices.Models) > 0 && string(own) != string(above) {
		return fmt.Errorf("the enclosing run %s is metered, and its prices hold for this one: give --model-prices there", a.parent.run)
	}
	a.prices = a.parent.prices
	maps.Copy(a.chosen, a.parent.chosen)
	if !spec.Capped {
		a.history = a.parent.history
	}
	return nil
}

// Route is [Account.Route] for a run that is being served. The upstream is the
// job's choice, so no hidden key goes there unless the run was launched with its host.
func (m *Meter) Route(run, address, name, upstream string, fence Fence) (string, error) {
	var spec Account
	base := spec.Route(address, name, upstream)
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.accounts[run]
	if a == nil {
		return "", fmt.Errorf("run %s is not metered", run)
	}
	return base, a.addRoutes(spec.Upstreams, fence)
}

func (a *account) addRoutes(upstreams map[string]string, fence Fence) error {
	for name, upstream := range upstreams {
		rt, err := newRoute(name, upstream, a.transport)
		switch {
		case err != nil:
			return err
		case a.routes[name] != nil:
		case len(a.routes) >= maxRoutes:
			return errors.New("the run has too many upstreams")
		case fence != nil && !a.chosen[rt.place] && !rt.official() && !fence(rt.target.Hostname()):
			return fmt.Errorf("the upstream %s is not among the destinations of a confined run: add it to --dest", rt.target.Hostname())
		default:
			a.routes[name] = rt
		}
	}
	return nil
}

// Close forgets a run whose context has ended.
func (m *Meter) Close(run string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.accounts, run)
}

// Serves reports whether a run is open.
func (m *Meter) Serves(run string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.accounts[run] != nil
}

// find returns the account of the first of the runs that has one, and its route of that name.
func (m *Meter) find(runs []string, name string) (*account, *route) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, run := range runs {
		own := m.accounts[run]
		for a := own; a != nil; a = a.parent {
			if a.routes[name] != nil {
				return own, a.routes[name]
			}
		}
	}
	return nil, nil
}

// patience is how long a silent upstream is taken to be thinking. The SDKs give up after that.
const patience = 10 * time.Minute

var loaded = time.Now()

// Progress returns a number that changes while the run, or one below it, uses a model.
func (m *Meter) Progress(run string) int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.accounts[run]
	if a == nil {
		return 0
	}
	stirred := a.stirred.Load()
	if a.open.Load() > 0 {
		return min(int64(time.Since(loaded)), stirred+int64(patience))
	}
	return stirred
}

func (a *account) stir() { a.count(0) }

// count notes that requests have begun, moved or ended.
func (a *account) count(change int64) {
	now := int64(time.Since(loaded))
	for ; a != nil; a = a.parent {
		a.stirred.Store(now)
		a.open.Add(change)
	}
}
