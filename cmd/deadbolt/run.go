package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/jobfile"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func newRun() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command under the gate, and leave none of its processes behind",
		Long: `Run a command as a new run: keep its lease, answer its admissions, and on a kill,
the deadline, a lost lease or its own exit, stop every process that it started.

Exit status: the command's own, or 128+N for a signal; 124 at the deadline; 137
after any other stop by deadbolt; 125 if deadbolt failed or refused; 126 or 127
if the command cannot be executed or is not found; 123 by --fail-on; 2 for a
mistake in the flags, the job file or an environment file.`,
		Example: `  deadbolt run --deadline 8h --tools read -- ./agent
  deadbolt run --detach --name web --health-url http://127.0.0.1:8080/ -- npm start
  deadbolt run -f job.toml`,
		Args: commandArgs,
	}
	fs := cmd.Flags()
	fs.SetInterspersed(false) // the command's own flags are not ours
	fs.SortFlags = false
	file := fs.StringP("file", "f", "",
		"read the command and options from this TOML `file`; flags override it, but add to --deny, --ask and --irreversible")
	var cfg supervisor.Config
	finishRun, finishJob := addRunFlags(fs, &cfg), addJobFlags(fs, &cfg)
	fs.StringVar((*string)(&cfg.Hooks), "hooks", "",
		"gate this coding `agent` even with no policy: claude, codex or gemini; none gates no agent")
	reportPath := option.Add(fs, option.Path, "report", "write how the run ended to this `file`, as JSON", nil)
	quiet := fs.BoolP("quiet", "q", false, "print nothing but failures")

	prepare := func(command []string) (err error) {
		if *file != "" {
			fromFile, err := jobfile.Apply(*file, fs)
			if err != nil {
				return usageError{err}
			}
			cfg.Watch = append(cfg.Watch, *file)
			if len(command) == 0 {
				command = fromFile
			}
		}
		if len(command) == 0 {
			return usagef("there is no command to run: put it after --, or under the key command in a job file")
		}
		if err := cmp.Or(finishRun(), finishJob()); err != nil {
			return err
		}
		cfg.Command, cfg.Dedicated = command, true
		if err := cfg.Validate(); err != nil {
			return usageError{err}
		}
		cfg.Stdin, cfg.Stdout, cfg.Stderr = os.Stdin, os.Stdout, os.Stderr
		cfg.Report, err = openReport(reportPath.String(), cfg.Confine)
		return err
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := prepare(args); err != nil {
			return exitError{outcome.ExitFailed, err}
		}
		notices := cmd.ErrOrStderr()
		if *quiet {
			notices = io.Discard
		}
		cfg.Notice = func(line string) { fmt.Fprintln(notices, "deadbolt:", admission.Printable(line)) }
		return runJob(cmd, cfg, notices)
	}
	return cmd
}

// openReport empties the file now, so that an old report is never taken for this run's.
func openReport(path string, confined bool) (*os.File, error) {
	if path == "" {
		return nil, nil
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	if strings.HasPrefix(path, "/dev/") && !strings.HasPrefix(path, "/dev/shm/") { // such as /dev/stderr, whose file is not ours to empty
		flags = os.O_WRONLY | os.O_APPEND
	} else if link := replaceableLink(path); confined && link != "" {
		return nil, fmt.Errorf("--report %q leads through the link %s, which a confined job could have made: give a path without it", path, link)
	}
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, fmt.Errorf("--report cannot be written: %w", err)
	}
	return file, nil
}

func runJob(cmd *cobra.Command, cfg supervisor.Config, notices io.Writer) error {
	// Said before the start, as the command may then take over the screen.
	if !cfg.Detach && term.IsTerminal(int(os.Stderr.Fd())) {
		cfg.ID = cmp.Or(cfg.ID, supervisor.NewID()) // only here, as a given id costs a look at the store
		fmt.Fprintf(notices, "deadbolt: starting run %s\n", admission.Printable(cfg.ID))
	}
	job, err := supervisor.Start(cmd.Context(), cfg)
	if err != nil {
		return exitError{outcome.ExitStatus(err), err}
	}
	if cfg.Detach {
		fmt.Fprintln(cmd.OutOrStdout(), job.ID())
		return nil
	}
	report, err := job.Wait()
	signal.Ignore(syscall.SIGPIPE) // the status matters more than a notice that nobody reads
	if err != nil {
		notices = cmd.ErrOrStderr()
	}
	printConfinement(cmd.ErrOrStderr(), notices, report)
	if !report.Proved || report.Reason != outcome.Completed || report.ProcessesStopped > 0 {
		fmt.Fprintln(notices, "deadbolt:", report.Summary())
	}
	printTroubles(cmd.ErrOrStderr(), report)
	supervisor.DieAsTheCommandDid(report)
	return exitError{status: report.ExitCode}
}
