package main

import (
	"fmt"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/console"
)

func newConsole() *cobra.Command {
	var port int64
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve a page to watch runs, answer requests and stop things",
		Long: `Serve the operator's page on loopback until TERM or INT, and print its link.
Whoever has the link can approve, resume and kill. Each start makes a new one.`,
		Example: "  deadbolt console\n  deadbolt console --port 9783    # for ssh -L 9783:127.0.0.1:9783",
		Args: func(cmd *cobra.Command, args []string) error {
			if port < 0 || port > 65535 {
				return usagef("--port is from 0 to 65535")
			}
			return noArgs(cmd, args)
		},
	}
	addIntFlag(cmd.Flags(), "port", "the `port` on 127.0.0.1; 0 takes a free one", func(n int64) { port = n })
	return withGate(cmd, func(gate *admission.Gate, _ []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
		defer stop()
		c, err := console.Listen(console.Config{Gate: gate, Port: uint16(port)})
		if err != nil {
			return err
		}
		defer c.Close()
		fmt.Fprintln(cmd.ErrOrStderr(), "deadbolt: paste this private link into a browser; Ctrl-C closes the console and stops no run")
		if err := say(cmd, "%s", c.Link()); err != nil {
			return err
		}
		return c.Serve(ctx)
	})
}
