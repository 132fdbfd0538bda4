package main

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/mcpproxy"
)

func newMCPProxy() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp-proxy [flags] -- COMMAND [ARG...]",
		Short: "Run a stdio MCP server, and admit each of its tool calls",
		Long: `Run a stdio MCP server, admit each of its tool calls, and leave no process behind.

By itself the proxy makes a run of its own, and needs --tools. Inside a run it
joins that run, and its flags can only narrow it. With --agent it follows an
existing run, which it neither renews nor closes.`,
		Example: `  deadbolt mcp-proxy --tools read_text_file -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  deadbolt mcp-proxy --agent nightly --serve-sock 127.0.0.1:9782 -- ./server`,
		Args: commandArgs,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	agent := flags.String("agent", "", "follow the existing run with this `id`")
	address := flags.String("serve-sock", "", "with --agent, ask the sidecar at this `address` and leave the store closed")
	var cfg mcpproxy.Config
	finish := addRunFlags(flags, &cfg.Run)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := finish(); err != nil {
			return err
		}
		run := &cfg.Run
		run.Command, run.ID, run.Attach = args, *agent, flags.Changed("agent")
		switch {
		case len(args) == 0:
			return usagef("give the server's command after --")
		case flags.Changed("serve-sock") && !run.Attach:
			return usagef("--serve-sock needs --agent, the run to ask about")
		}
		if err := cfg.Validate(); err != nil {
			return usagef("%v", err)
		}
		if path := os.Getenv("DEADBOLT_ACTION_GRANTS"); path != "" {
			cfg.Grants, err = mcpproxy.ReadGrants(path)
			if err != nil {
				return err
			}
		}
		if flags.Changed("serve-sock") {
			env := sidecar.ClientFromEnv()
			run.Sidecar = &supervisor.Sidecar{Address: *address, Token: env.Token, AdmissionToken: env.AdmissionToken}
			if _, err := sidecar.CheckAddress(*address); err != nil {
				return err
			}
		}
		return serveMCP(cmd, cfg)
	}
	return cmd
}

// serveMCP runs the proxy on this process's streams.
func serveMCP(cmd *cobra.Command, cfg mcpproxy.Config) error {
	// A signal that we were started ignoring, as under nohup, stays ignored.
	endings := slices.DeleteFunc([]os.Signal{syscall.SIGINT, syscall.SIGHUP}, signal.Ignored)
	ctx, stop := signal.NotifyContext(cmd.Context(), append(endings, syscall.SIGTERM)...)
	defer stop()
	// Otherwise a client that goes away would end the proxy before its server.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	cfg.In, cfg.Out, cfg.Version = os.Stdin, os.Stdout, buildVersion()
	cfg.Run.Stderr, cfg.Run.Dedicated = os.Stderr, true
	cfg.Warn = func(err error) { explain(os.Stderr, cmd, failure{err}) }
	err := mcpproxy.Serve(ctx, cfg)
	if err != nil { // Printing it may block for good, on a pipe that the client does not read.
		time.AfterFunc(time.Second, func() { os.Exit(exitFailure) })
	}
	return err
}
