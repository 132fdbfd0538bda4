package main

import (
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar"
	"github.com/deadbolt-supervisor/deadbolt/supervisor"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/control"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/mcpproxy"
)

func init() { register(groupRun, newMCPProxy) }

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
		case run.Attach && !run.Policy.IsZero():
			return usagef("--agent follows a run as it is; set its policy with 'deadbolt policy', or leave --agent out")
		case run.Attach && (run.Name != "" || !run.Deadline.IsZero()):
			return usagef("--agent follows a run as it is, so it takes no --name or --deadline")
		}
		if path := os.Getenv("DEADBOLT_ACTION_GRANTS"); path != "" {
			if cfg.Grants, err = mcpproxy.ReadGrants(path); err != nil {
				return err
			}
		}
		if flags.Changed("serve-sock") {
			env := sidecar.ClientFromEnv()
			run.Sidecar = &supervisor.Sidecar{Address: *address, Token: env.Token, AdmissionToken: env.AdmissionToken}
			err = sidecar.CheckAddress(*address)
		} else {
			err = refuseStrayCredential(run.Store)
		}
		if err != nil {
			return err
		}
		return serveMCP(cmd, cfg)
	}
	return cmd
}

// refuseStrayCredential keeps a proxy that was meant to have a credential's
// small authority from opening the store. Inside a run it never does.
func refuseStrayCredential(store admission.Paths) error {
	if _, set := os.LookupEnv("DEADBOLT_ADMISSION_TOKEN"); !set {
		return nil
	}
	if enclosure, err := control.EnclosingOn(store); enclosure != nil || err != nil {
		return err
	}
	return &admission.Error{
		Code:    admission.CodeBadRequest,
		Message: "DEADBOLT_ADMISSION_TOKEN is set, and only a sidecar takes it; give --serve-sock, or unset it",
	}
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
	var mu sync.Mutex
	var last string
	cfg.Warn = func(err error) {
		mu.Lock()
		defer mu.Unlock()
		if text := err.Error(); text != last { // an outage fails every call alike
			last = text
			explain(os.Stderr, cmd, failure{err})
		}
	}
	return mcpproxy.Serve(ctx, cfg)
}
