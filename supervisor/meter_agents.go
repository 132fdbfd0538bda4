package supervisor

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// meterAgents sends the coding agents of a metered run to its meter, and refuses a
// command that is an agent which cannot be sent there. ownEnv is the job's
// environment as the user gave it.
func (c *Config) meterAgents(p *protocol.Plan, ownEnv []string) (err error) {
	if p.Meter == nil {
		return nil
	}
	if p.Agents == nil {
		p.Agents, err = agents.NewSetup(p.Exec.Env, c.Dir, false)
		if err != nil {
			return err
		}
		p.Agents.DropHook(p.Exec.Env)
	}
	p.Agents.UseMeter(p.Meter.Address, ownEnv, c.Dir, func(host hook.Host, upstream string) (string, error) {
		u, err := url.Parse(upstream)
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return "", errors.New("not a web address") // which matters only if an agent comes to use it
		}
		return p.Meter.Route(string(host), upstream), nil
	})

	host := agents.Named(c.Command[0])
	if host == "" {
		return nil
	}
	err = p.Agents.Meter.Obstacle(host, procgroup.Program{Args: c.Command, Env: ownEnv, Dir: c.Dir})
	if err != nil {
		return fmt.Errorf("%w%s", err, agents.UnmeteredAdvice)
	}
	return nil
}
