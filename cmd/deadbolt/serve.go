package main

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
)

func newServe() *cobra.Command {
	const legacyFlag = "legacy-unauthenticated-unix"
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Offer the gate over HTTP, on a socket or a loopback port",
		Long: `Offer the gate over HTTP until TERM or INT. DEADBOLT_TOKEN must hold the
operator's secret. 'deadbolt run' needs no server: each run has its own socket.`,
		Example: `  export DEADBOLT_TOKEN=$(openssl rand -hex 32)
  deadbolt serve --bind 127.0.0.1:9782`,
	}
	bind := cmd.Flags().String("bind", sidecar.DefaultAddress, "listen at this `address`: a socket path, 127.0.0.1:PORT or [::1]:PORT")
	legacy := cmd.Flags().Bool(legacyFlag, false, "refused")
	cmd.Flags().Lookup(legacyFlag).Hidden = true
	cmd.RunE = func(*cobra.Command, []string) error {
		if *legacy {
			return usagef("--%s is not supported: it would let any of your processes, agents too, act as the operator; "+
				"set DEADBOLT_TOKEN for the server and its clients", legacyFlag)
		}
		return serve(cmd, *bind)
	}
	return cmd
}

func serve(cmd *cobra.Command, bind string) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	bind, err := sidecar.CheckAddress(bind)
	if err != nil {
		return err
	}
	if err := say(cmd, "deadbolt serve %s", admission.Printable(bind)); err != nil {
		return err
	}
	token := strings.TrimSpace(os.Getenv("DEADBOLT_TOKEN"))
	if token == "" {
		return &admission.Error{
			Code:    "token_required",
			Message: "set DEADBOLT_TOKEN to the operator's secret, such as the output of 'openssl rand -hex 32'",
		}
	}
	gate, err := openGate(cmd)
	if err != nil {
		return noteStoreError(cmd, "open", err)
	}
	defer gate.Close()
	listener, err := sidecar.Listen(bind)
	if err != nil {
		return err
	}
	if strings.HasSuffix(bind, ":0") {
		fmt.Fprintf(cmd.ErrOrStderr(), "deadbolt: listening on %s\n", listener.Addr())
	}
	server := sidecar.Server{Gate: gate, OperatorToken: token}
	if err := server.Serve(ctx, listener); err != nil {
		return err
	}
	return gate.Close()
}
