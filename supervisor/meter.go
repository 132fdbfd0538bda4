package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/meter"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/jsonfile"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// Metering says whether a run's requests to language models are charged to it.
// The zero value means that they are under a spend cap, and inside a metered run.
type Metering string

// The values of [Config.Meter] that decide it outright.
const (
	MeterOn  Metering = "on"
	MeterOff Metering = "off"
)

const maxPriceFile = 1 << 20

func (c *Config) checkMeter() error {
	switch {
	case !slices.Contains([]Metering{"", MeterOn, MeterOff}, c.Meter):
		return fmt.Errorf("--meter %.40q: want on or off", c.Meter)
	case c.Attach && (c.Meter == MeterOn || c.ModelPrices != ""):
		return errors.New("a run that is only attached to cannot be metered")
	}
	return nil
}

func (c *Config) prices() (prices meter.Prices, err error) {
	if c.ModelPrices == "" {
		return prices, nil
	}
	err = jsonfile.Read(c.ModelPrices, maxPriceFile, &prices)
	if err == nil {
		err = prices.Validate()
	}
	if err != nil {
		return prices, fmt.Errorf("--model-prices %s: %w", c.ModelPrices, err)
	}
	return prices, nil
}

// planMeter decides whether the run is metered, and points the job's SDKs at the meter.
func (c *Config) planMeter(ctx context.Context, p *protocol.Plan) error {
	on, err := c.metered(ctx, p)
	if err != nil || !on {
		if err == nil && c.ModelPrices != "" {
			err = errors.New("--model-prices prices nothing without the meter: add --spend-cap or --meter on")
		}
		return err
	}
	p.Meter = &protocol.Meter{Account: meter.Account{Capped: c.Policy.SpendCap != nil}}
	account := &p.Meter.Account
	account.Prices, err = c.prices()
	if err == nil {
		err = findMeter(ctx, p)
	}
	if err != nil {
		return err
	}
	getenv := func(name string) (value string) {
		for _, pair := range p.Exec.Env {
			if protocol.NameOf(pair) == name {
				_, value, _ = strings.Cut(pair, "=")
			}
		}
		return value
	}
	variables := account.Variables(p.Meter.Address, getenv)
	if c.Confine {
		account.KeyOrigins = agents.KeyOrigins(p.Exec.Env, c.Dir)
		variables = append(variables, account.HideKeys(getenv)...)
	}
	p.Exec.Env = protocol.SetEnv(p.Exec.Env, variables...)
	return nil
}

func (c *Config) metered(ctx context.Context, p *protocol.Plan) (bool, error) {
	switch {
	case c.Meter == MeterOff && p.InsideMetered:
		return false, errors.New("the enclosing run is metered, and that holds for all inside it: give --meter off there")
	case c.Meter == MeterOff || c.Attach:
		return false, nil
	case c.Meter == MeterOn || c.Policy.SpendCap != nil || p.InsideMetered:
		return true, nil
	case c.ID == "" || p.Enclosing != "":
		return false, nil
	}
	// The run may be one that is adopted, with its own cap or an ancestor's.
	gate, err := admission.Open(ctx, admission.Options{Paths: c.Store})
	if err != nil {
		return false, err
	}
	defer gate.Close()
	for id := c.ID; id != ""; {
		run, err := gate.Run(ctx, id)
		if errors.Is(err, admission.ErrNotFound) {
			break
		}
		if err != nil || run.Policy.SpendCap != nil {
			return err == nil, err
		}
		id = run.Parent
	}
	return false, nil
}

// findMeter binds the meter's port, or asks the outermost supervisor for its own.
func findMeter(ctx context.Context, p *protocol.Plan) error {
	if p.Enclosing != "" {
		r, err := protocol.CallParent(ctx, p.Enclosing, protocol.Request{Meter: &protocol.MeterRequest{}})
		if err != nil {
			return fmt.Errorf("the enclosing run cannot meter this one (%w); add --meter off to cap only what tools cost", err)
		}
		p.Meter.Address = r.Meter.Address
		return nil
	}
	listener, err := meter.Listen()
	if err != nil {
		return fmt.Errorf("the model meter cannot listen (%w); add --meter off to cap only what tools cost", err)
	}
	defer listener.Close()
	p.Meter.Address = listener.Addr().String()
	p.Meter.Listener, err = listener.File()
	if err == nil {
		p.Meter.ListenerFD = int(p.Meter.Listener.Fd())
	}
	return err
}
