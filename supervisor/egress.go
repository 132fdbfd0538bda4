package supervisor

import (
	"cmp"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// planEgress adds what follows from a confined job's connections being checked.
func (c *Config) planEgress(p *protocol.Plan) {
	if !c.Confine && !confine.Inside() {
		return
	}
	host, _ := c.agent() // Validate has seen to the error
	p.AgentHosts = agents.Hosts(cmp.Or(host, agents.Named(c.Command[0])))
	// A program may pose as one of these, but gains no more than by starting it.
	if c.Hooks != NoHooks {
		p.InstalledAgents = agents.Installed(p.Exec.Env, c.Dir)
	}
	// Whatever a call that names no host goes on to contact is checked then.
	if p.Policy.OfflineTools == nil && !c.Attach {
		p.Policy.OfflineTools = []string{"*"}
	}
}
