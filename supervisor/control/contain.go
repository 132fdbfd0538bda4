package control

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

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
)

// Contain holds one process tree for the Python client's run_owned, which decides
// by its own callbacks when the tree must stop. There is no run. The process must
// do nothing else, as it becomes the tree's subreaper.
//
// Contain says "ready" to the caller, reads one order, says "started" or "failed",
// and after the stop says "stopped". The caller asks for the stop by closing its
// sending side, or by dying.
func Contain(ctx context.Context, caller io.ReadWriter) error {
	err := contain(ctx, caller)
	if err != nil {
		containEvent{Event: "failed", Error: err.Error()}.send(caller)
	}
	return err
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

type containEvent struct {
	Event      string `json:"event"`
	Error      string `json:"error,omitzero"`
	Ending     string `json:"ending,omitzero"`
	ReturnCode int    `json:"returncode"` // minus the number of a fatal signal, as in Python
	Survivors  []int  `json:"survivors"`
}

// send drops errors: a caller that is gone is noticed by reading.
func (e containEvent) send(caller io.Writer) {
	_ = json.MarshalEncode(jsontext.NewEncoder(caller, jsontext.AllowInvalidUTF8(true)), e)
}

func contain(ctx context.Context, caller io.ReadWriter) error {
	parent := os.Getppid() // read before "ready", so an order proves that it is the caller's
	containEvent{Event: "ready"}.send(caller)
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
	containEvent{Event: "started"}.send(caller)

	seconds := func(n float64) time.Duration { return time.Duration(n * float64(time.Second)) }
	stopped := containEvent{Event: "stopped", Ending: awaitEnding(ctx, tree, caller, parent, seconds(order.MaxSecs))}
	result := tree.Stop(context.Background(), seconds(order.GraceSecs))
	switch leader := result.Leader; {
	case leader == nil: // only the keeper knew how it ended
		handle := tree.Handle()
		result = heir.Inherit(handle.Keepers[0], handle).Stop(context.Background(), 0)
		if stopped.Ending == "completed" {
			stopped.Ending = "killed"
		}
	case leader.Signaled():
		stopped.ReturnCode = -int(leader.Signal())
	default:
		stopped.ReturnCode = leader.ExitStatus()
	}
	for _, p := range result.Survivors {
		stopped.Survivors = append(stopped.Survivors, p.PID)
	}
	stopped.send(caller)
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
