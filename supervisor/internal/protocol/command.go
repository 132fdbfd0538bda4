package protocol

import (
	"os"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// JobCommand builds every other command that runs as the job, such as a health
// check. It is the job's own with other arguments, so whatever holds that holds it.
// The command has no standard streams, and a process group of its own.
func (p *Plan) JobCommand(args ...string) procgroup.Command {
	cmd := p.Exec
	cmd.Args = args
	cmd.Stdin, cmd.Stdout, cmd.Stderr = nil, nil, nil
	cmd.JoinGroup, cmd.Foreground, cmd.Step.PIDVariables = 0, false, nil
	return cmd
}

// OperatorCommand builds a shell command that acts for the operator, not for the
// job: it has this process's user, folder and environment, and the given variables.
func (p *Plan) OperatorCommand(script string, input, output *os.File, variables ...string) procgroup.Command {
	return procgroup.Command{
		Args:  []string{"/bin/sh", "-c", script},
		Env:   SetEnv(p.OperatorEnv, append(variables, "DEADBOLT_AGENT="+p.ID)...),
		Stdin: input, Stdout: output, Stderr: output, Containment: p.Exec.Containment,
	}
}

// JobUID returns the user that the job runs as.
func (p *Plan) JobUID() int {
	if p.Exec.User != nil {
		return int(p.Exec.User.Uid)
	}
	return os.Geteuid()
}
