package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

func init() { register(groupRun, newContain) }

// The contain command lends procgroup to the Python client's run_owned, which
// decides by its own callbacks when a tree must stop. There is no run.
//
// Standard input is a socket. The command says "ready", reads one containOrder,
// says "started" or "failed", and after the stop says "stopped". The caller
// asks for the stop by closing its sending side, or by dying.
func newContain() *cobra.Command {
	return &cobra.Command{
		Use:     "contain",
		Short:   "Hold a process tree for the Python client's run_owned",
		Example: `  deadbolt_supervisor.run_owned("nightly", "build", ["/usr/bin/make"], admit=admit, status=status)`,
		Hidden:  true,
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if info, err := os.Stdin.Stat(); err != nil || info.Mode().Type() != os.ModeSocket {
				return usagef("contain is for the Python client; use 'deadbolt run'")
			}
			if err := contain(cmd.Context(), os.Stdin); err != nil {
				// Standard error belongs to the contained command.
				containNews{Event: "failed", Error: err.Error()}.send(os.Stdin)
				return exitError{status: exitFailure}
			}
			return nil
		},
	}
}

// containOrder carries text as bytes, because it need not be UTF-8.
type containOrder struct {
	Args      [][]byte `json:"args"`
	Env       [][]byte `json:"env"`
	Dir       []byte   `json:"dir"`
	GraceSecs float64  `json:"grace_secs"`
	MaxSecs   float64  `json:"max_secs"`
}

func (o containOrder) command() procgroup.Command {
	text := func(items [][]byte) []string {
		converted := make([]string, len(items))
		for i, item := range items {
			converted[i] = string(item)
		}
		return converted
	}
	return procgroup.Command{Args: text(o.Args), Env: text(o.Env), Dir: string(o.Dir), Stdout: os.Stdout, Stderr: os.Stderr}
}

type containNews struct {
	Event      string `json:"event"`
	Error      string `json:"error,omitzero"`
	Ending     string `json:"ending,omitzero"`
	ReturnCode int    `json:"returncode"` // minus the number of a fatal signal, as in Python
	Survivors  []int  `json:"survivors"`
}

// send drops errors: a caller that is gone is noticed by reading.
func (n containNews) send(caller io.Writer) {
	_ = json.MarshalEncode(jsontext.NewEncoder(caller, jsontext.AllowInvalidUTF8(true)), n)
}

func contain(ctx context.Context, caller io.ReadWriter) error {
	parent := os.Getppid() // read before "ready", so an order proves that it is the caller's
	containNews{Event: "ready"}.send(caller)
	var order containOrder
	if err := json.UnmarshalDecode(jsontext.NewDecoder(caller), &order); err != nil {
		return fmt.Errorf("read the order: %w", err)
	}
	ctx, stopListening := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stopListening()

	// If this process is lost, the tree's keeper kills the tree. If the keeper
	// is lost, the tree falls to this process.
	if !procgroup.CanInherit() {
		return errors.New("deadbolt was started through a wrapper that left it children; name the binary itself")
	}
	heir, err := procgroup.NewHeir("")
	if err != nil {
		return err
	}
	tree, err := procgroup.Start(order.command())
	if err != nil {
		heir.Inherit(procgroup.Identity{}, procgroup.Handle{}).Stop(context.Background(), 0)
		return err
	}
	containNews{Event: "started"}.send(caller)

	seconds := func(n float64) time.Duration { return time.Duration(n * float64(time.Second)) }
	news := containNews{Event: "stopped", Ending: awaitEnding(ctx, tree, caller, parent, seconds(order.MaxSecs))}
	result := tree.Stop(context.Background(), seconds(order.GraceSecs))
	switch leader := result.Leader; {
	case leader == nil: // only the keeper knew how it ended
		handle := tree.Handle()
		result = heir.Inherit(handle.Keepers[0], handle).Stop(context.Background(), 0)
		if news.Ending == "completed" {
			news.Ending = "killed"
		}
	case leader.Signaled():
		news.ReturnCode = -int(leader.Signal())
	default:
		news.ReturnCode = leader.ExitStatus()
	}
	for _, p := range result.Survivors {
		news.Survivors = append(news.Survivors, p.PID)
	}
	news.send(caller)
	return nil
}

// awaitEnding waits for a reason to stop the tree, and names it as run_owned does.
func awaitEnding(ctx context.Context, tree *procgroup.Tree, caller io.Reader, parent int, limit time.Duration) string {
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		_, _ = io.Copy(io.Discard, caller)
	}()
	// A fork of the caller can outlive it and hold the socket open.
	check := time.Tick(250 * time.Millisecond)
	timeout := time.After(limit)
	for os.Getppid() == parent {
		select {
		case <-tree.Exited():
			return "completed"
		case <-timeout:
			return "executor_timeout"
		case <-hungUp:
			return "killed"
		case <-ctx.Done():
			return "killed"
		case <-check:
		}
	}
	return "killed"
}
