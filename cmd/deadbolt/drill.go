package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/drill"
)

func newDrill() *cobra.Command {
	var verbose bool
	var trick string
	cmd := &cobra.Command{
		Use:   "drill",
		Short: "Check on this host that the gate denies and that a stop leaves nothing",
		Long: `Check the gate, then start and stop real process trees that try to get away.
Where --confine is available, try the ways out of it too.

The drill works in a temporary folder, never in your store, and leaves nothing
behind. It prints "deadbolt drill ok", or fails and names the step.`,
		Example: "  deadbolt drill -v",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if trick != "" {
				return exitError{status: drill.Play([]string{trick})}
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			options := drill.Options{Binary: self, Player: []string{self, "drill", "--play"}}
			if verbose {
				options.Passed = func(step string, took time.Duration) {
					fmt.Fprintf(cmd.ErrOrStderr(), "ok  %-45s %5d ms\n", step, took.Milliseconds())
				}
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			if err := drill.Run(ctx, options); err != nil {
				return err
			}
			return say(cmd, "deadbolt drill ok")
		},
	}
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "show each step on stderr")
	cmd.Flags().StringVar(&trick, "play", "", "act as one process of a hostile tree")
	cmd.Flags().Lookup("play").Hidden = true
	return cmd
}
