package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/agents"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/places"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/registry"
)

func (c *Config) checkConfinement() error {
	switch {
	case !c.Confine && (c.ReadOnly || len(c.Write)+len(c.Read)+len(c.Hide) > 0):
		return errors.New("--write, --read, --hide and --read-only limit nothing without --confine: add it")
	case c.Confine && c.Containment == procgroup.Group:
		return errors.New("a process can leave group containment, so --confine needs subreaper or cgroup")
	}
	return nil
}

// confine adds the confinement to p, whose command is otherwise complete.
func (c *Config) confine(p *protocol.Plan) error {
	if p.Agents != nil && (c.Confine || confine.Inside()) {
		p.Agents.Root = agents.ConfinedRoot(p.Exec.Env, c.Dir)
	}
	if !c.Confine {
		return nil
	}
	if _, err := confine.Available(); err != nil {
		return fmt.Errorf("--confine cannot hold here: %w", err)
	}
	job := places.Job{Env: p.Exec.Env, Dir: c.Dir, Write: c.Write, Read: c.Read, Hide: c.Hide, ReadOnly: c.ReadOnly, Sealed: sealed(p)}
	// The job's user may have put links wherever these paths lead.
	return confine.AsJob(p.Exec.User, func() (err error) {
		p.Temp, err = os.MkdirTemp(cmp.Or(job.Getenv("TMPDIR"), "/tmp"), "deadbolt-job-")
		if err == nil {
			p.Temp, err = filepath.Abs(p.Temp)
		}
		if err != nil {
			return fmt.Errorf("make the job's temporary folder: %w; TMPDIR says where", err)
		}
		p.Exec.Env, job.Needed = protocol.SetEnv(p.Exec.Env, "TMPDIR="+p.Temp), []string{p.Temp}
		watched, err := c.confineAgents(p, &job)
		if err != nil {
			return err
		}
		spec, err := job.Spec()
		if err != nil {
			return err
		}
		if script := places.ChangeableScript(spec, c.OnStop+"\n"+c.OnRequest); script != "" {
			return fmt.Errorf("the job could change %s, which --on-stop or --on-request runs unconfined: keep it where the job cannot write", script)
		}
		variables, err := job.KeepNPMSettings(spec, p.Temp)
		if err != nil {
			return fmt.Errorf("copy npm's settings for the job: %w", err)
		}
		p.Exec.Env = protocol.SetEnv(p.Exec.Env, variables...)
		self, _ := os.Executable() // if it has no path, nothing can replace it
		p.Exec.Step.Confine, p.Watch = spec, job.Watch(spec, slices.Concat(watched, c.Watch, []string{self})...)
		c.tellOfSplits(spec)
		return nil
	})
}

// sealed returns the places from which a job could undo its limits: the stores, and the registry.
func sealed(p *protocol.Plan) (sealed []confine.Place) {
	usual, _ := admission.PathsFromEnv() // without a home there is none
	for _, path := range slices.Concat(p.Store.Files(), usual.Files()) {
		sealed = append(sealed, confine.Place{Path: path, Prefix: true})
	}
	home, err := os.UserHomeDir()
	if err == nil && filepath.IsAbs(home) {
		sealed = append(sealed, confine.Place{Path: filepath.Join(home, ".deadbolt")})
	}
	for _, path := range registry.Folders(p.JobUID()) {
		sealed = append(sealed, confine.Place{Path: path, Access: confine.Readable})
	}
	return sealed
}

// confineAgents lets the job's coding agents keep their state, and returns their
// settings. A script may start any agent, unless it is said to need no hooks.
func (c *Config) confineAgents(p *protocol.Plan, job *places.Job) (settings []string, err error) {
	for _, state := range agents.States(job.Env, c.Dir) {
		named := c.Hooks == state.Host || slices.ContainsFunc(c.Command, func(word string) bool { return agents.Named(word) == state.Host })
		settings = append(settings, state.Settings...)
		if !named && c.Hooks == NoHooks {
			job.Secret = append(job.Secret, state.Login)
			continue
		}
		_, err := os.Stat(state.Dir)
		if err != nil && (!named && !job.Has(string(state.Host)) || os.MkdirAll(state.Dir, 0o700) != nil) {
			continue
		}
		variables, err := state.Confine(job.Env, p.Temp)
		if err == nil && p.Meter != nil {
			err = state.KeepAnswer(job.Env, p.Meter.Account.Keys)
		}
		if err != nil && named {
			return nil, fmt.Errorf("prepare the state of %s: %w", state.Host.Title(), err)
		}
		p.Exec.Env, job.Own = protocol.SetEnv(p.Exec.Env, variables...), append(job.Own, state.Dir)
	}
	// A nested run may need it too. Without it, an agent that lacks the hook is stopped, with the cause.
	root := agents.ConfinedRoot(job.Env, c.Dir)
	if (p.Agents != nil || len(job.Own) > 0) && os.MkdirAll(root, 0o700) == nil {
		job.Needed = append(job.Needed, root)
	}
	return settings, nil
}

// tellOfSplits names the writable folders in which the job cannot make new files.
func (c *Config) tellOfSplits(spec *confine.Spec) {
	for _, place := range spec.Places {
		inside, split := spec.Splits(place.Path, confine.Writable)
		if split && place.Access == confine.Writable && c.Notice != nil {
			c.Notice(fmt.Sprintf("the job can change what %s holds, but add and remove nothing directly in it, as it must keep out of %s",
				place.Path, inside.Path))
		}
	}
}
