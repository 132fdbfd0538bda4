package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/jobfile"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
)

// Each option is defined here once, as a flag. A job file's keys are the flags' names.

// addRunFlags adds the flags that describe a run, whatever it runs. They fill in
// cfg. Call finish once they are parsed.
func addRunFlags(fs *pflag.FlagSet, cfg *supervisor.Config) (finish func() error) {
	cfg.Grace = supervisor.DefaultGrace
	fs.StringVar(&cfg.Name, "name", "", "a `name` to use in place of the id; runs may share one")
	fs.BoolVar(&cfg.Singleton, "singleton", false, "refuse to start while another run of this name is live, on any host of the store")
	addLabelFlag(fs, &cfg.Labels, "label the run, for selecting it with others")
	option.Add(fs, option.Time, "deadline", "stop after this long (8h), or at this RFC 3339 time", func(s string) (err error) {
		cfg.Deadline, err = parseDeadline(s)
		return err
	})
	fs.Var((*durationValue)(&cfg.Grace), "grace", "time between SIGTERM and SIGKILL")
	fs.BoolVar(&cfg.DieWithParent, "die-with-parent", false, "stop when the process that started deadbolt dies")
	option.Add(fs, option.Text, "max-memory", "kill the tree once its memory passes this `size`, such as 2G", func(s string) (err error) {
		cfg.MaxMemory, err = parseSize(s)
		return err
	})
	option.Add(fs, option.Number, "max-processes", "kill the tree once it has more than `N` processes", func(s string) (err error) {
		cfg.MaxProcesses, err = strconv.Atoi(strings.TrimSpace(s))
		if err != nil || cfg.MaxProcesses < 1 {
			return errors.New("want a whole number, 1 or more")
		}
		return nil
	})
	checkPolicy := addPolicyFlags(fs, &cfg.Policy)
	fs.StringVar((*string)(&cfg.Meter), "meter", "", "the `mode` of the model meter: on or off (default: on under a spend cap)")
	option.Add(fs, option.Path, "model-prices", "add the prices of models in this JSON `file`", func(path string) error {
		cfg.ModelPrices = path
		return nil
	})
	fs.StringVar(&cfg.Policy.CommandCheck, "command-check", "",
		"`where` rules meet programs: kernel (Linux; the default if a rule names one), or hook, which reads an agent's shell calls")
	fs.Var((*durationValue)(&cfg.ApprovalWait), "approval-wait", "hold a call that needs approval for up to this long")
	fs.StringVar(&cfg.OnRequest, "on-request", "", "shell `command` to run for each request for approval, with it as JSON on stdin")
	fs.StringVar(&cfg.OnStop, "on-stop", "", "shell `command` to run once the tree is gone, with the report on stdin")
	fs.Var((*durationValue)(&cfg.OnStopTimeout), "on-stop-timeout", "limit of --on-stop (default 30s)")
	fs.Func("containment", "demand this `kind`: cgroup, subreaper or group (default: the strongest)", func(s string) error {
		cfg.Containment = procgroup.Containment(s)
		if !slices.Contains(procgroup.Containments(), cfg.Containment) {
			return errors.New("want cgroup, subreaper or group")
		}
		return nil
	})
	finishConfinement := addConfineFlags(fs, cfg)
	return func() (err error) {
		finishConfinement()
		cfg.Grace = cmp.Or(cfg.Grace, supervisor.NoGrace)
		cfg.LeaseTTL = leaseTTL
		if err := cmp.Or(refuseEmpty(fs), checkPolicy()); err != nil {
			return usageError{err}
		}
		cfg.Store, err = namedStore()
		return err
	}
}

// refuseEmpty keeps an unset shell variable from meaning root, no job file, no
// health check or no approvals. An empty list of what is allowed is safe.
func refuseEmpty(fs *pflag.FlagSet) (err error) {
	fs.VisitAll(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if collected, ok := flag.Value.(*option.Value); ok {
			values = collected.Given
		}
		mayNotBeEmpty := []option.Kind{option.Text, option.Path, option.Paths, option.Restricted, option.Pairs}
		isEmpty := func(value string) bool { return len(option.Items(value)) == 0 }
		if flag.Changed && slices.Contains(mayNotBeEmpty, option.KindOf(flag)) && slices.ContainsFunc(values, isEmpty) {
			err = fmt.Errorf("--%s is empty: give it a value, or leave the flag out", flag.Name)
		}
		zeroIsDefault := []string{"health-interval", "health-timeout", "on-stop-timeout"} // to a Config
		if flag.Changed && slices.Contains(zeroIsDefault, flag.Name) && values[0] == "0" {
			err = fmt.Errorf("--%s must be more than 0", flag.Name)
		}
	})
	return err
}

// addJobFlags is addRunFlags for the flags that only the run command has.
func addJobFlags(fs *pflag.FlagSet, cfg *supervisor.Config) (finish func() error) {
	duration := func(into *time.Duration, name, usage string) { fs.Var((*durationValue)(into), name, usage) }
	fs.StringVar(&cfg.ID, "agent", "", "the run's `id`, which can be used only once (default: generated)")
	fs.StringVar(&cfg.Tool, "tool", "", "admit the launch as this `tool`; clipping it stops the run")
	fs.BoolVarP(&cfg.Detach, "detach", "d", false, "print the id and leave the run going; see 'logs' and 'wait'")
	fs.Func("restart", "start the command again by this `policy`: no, on-failure[:N] or always", func(s string) (err error) {
		cfg.Restart, err = parseRestart(s)
		return err
	})
	fs.StringVar(&cfg.Health.Command, "health-cmd", "", "renew the lease only while this shell `command` exits 0")
	fs.StringVar(&cfg.Health.URL, "health-url", "", "renew the lease only while this `URL` answers with a status below 400")
	duration(&cfg.Health.Interval, "health-interval", "time between checks (default 10s, at most a third of the lease)")
	duration(&cfg.Health.Timeout, "health-timeout", "limit of one check (default 10s, at most a third of the lease)")
	duration(&cfg.Health.StartPeriod, "health-start-period", "time after each start in which failed checks do not count")
	duration(&cfg.IdleTimeout, "idle-timeout", "stop after this long with no CPU time, I/O, admission or model request")
	option.Add(fs, option.Restricted, "fail-on", "exit 123 in place of 0 after any in this `list`: denied, limit", func(s string) error {
		return parseFailOn(s, &cfg.FailOn)
	})
	fs.StringVar(&cfg.User, "user", "", "run the command as this `user` (root only)")
	dir := option.Add(fs, option.Path, "cwd", "run the command in this `folder`", nil)
	env := option.Add(fs, option.Variables, "env,e", "set a variable, as `NAME=VALUE`; NAME alone passes this process's on", nil)
	envFiles := option.Add(fs, option.Paths, "env-file", "read variables from this `file`; may be repeated", nil)
	fs.BoolVar(&cfg.ClearEnv, "clear-env", false, "start from an empty environment")

	return func() (err error) {
		cfg.Dir, cfg.Watch = dir.String(), append(cfg.Watch, envFiles.Given...)
		cfg.SetEnv, err = jobfile.Variables(envFiles.Given, env.Given)
		if err != nil {
			return usageError{err}
		}
		return nil
	}
}

func parseRestart(s string) (supervisor.Restart, error) {
	policy, limit, limited := strings.Cut(s, ":")
	n, err := strconv.ParseUint(limit, 10, 31)
	switch {
	case s == "no" || policy == "on-failure" && err == nil && n == 0:
		return supervisor.Restart{}, nil
	case s == "always":
		return supervisor.Restart{Always: true}, nil
	case policy == "on-failure" && (!limited || err == nil):
		return supervisor.Restart{OnFailure: true, Limit: int(n)}, nil
	}
	return supervisor.Restart{}, errors.New("want no, always, on-failure, or on-failure:N for at most N restarts")
}

func parseFailOn(list string, on *supervisor.FailOn) error {
	for _, item := range option.Items(list) {
		switch item {
		case "denied":
			on.Denied = true
		case "limit":
			on.Limit = true
		default:
			return errors.New("want denied, limit, or both with a comma between them")
		}
	}
	return nil
}
