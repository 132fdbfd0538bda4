package procgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
)

// keeperSilence is how long a keeper may take to answer, beyond the time that
// its work needs, before it is passed over.
const keeperSilence = 10 * time.Second

func keeperHelper() launch.Helper { return launch.Helper{Name: "tree-keeper", Main: keep} }

func init() { keeperHelper().TakeOver() }

// A keeperOrder goes to a keeper: first the command, then any number of stops.
type keeperOrder struct {
	Command *Command
	Door    int // the descriptor of the command's Step.Door
	Grace   time.Duration
}

// A keeperUpdate comes from a keeper.
type keeperUpdate struct {
	Started    *Handle
	StartError *StartError
	Error      string
	Exited     bool
	Result     *Result
}

// Start starts cmd under a keeper: this program, run again as the tree's
// subreaper. The keeper takes over before the program's main function runs. If
// this process dies, the keeper kills the tree.
//
// If the command cannot be executed, the error is a [*StartError].
func Start(cmd Command) (*Tree, error) {
	cmd.Env = cmd.environ()
	k := &keeperLink{result: make(chan *Result, 1)}
	files := launch.Files{0: cmd.Stdin, 1: cmd.Stdout, 2: cmd.Stderr}
	order := keeperOrder{Command: &cmd, Door: cmd.Step.Pass(files)}
	var err error
	k.child, err = reaper.start(true, func() (pid int, err error) {
		pid, k.link, err = keeperHelper().Start(&syscall.SysProcAttr{Setpgid: true}, files)
		return pid, err
	})
	if err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	t := &Tree{keeper: k, exited: exited, handle: Handle{Containment: Group, Keepers: []Identity{k.Identity}}}
	handle, err := k.launch(order)
	if err != nil {
		close(k.result)
		t.Stop(context.Background(), 0)
		return nil, err
	}
	t.handle = handle
	go k.listen(exited)
	return t, nil
}

// A keeperLink is the starting process's side of a keeper.
type keeperLink struct {
	*child
	link   *launch.Link
	result chan *Result // closed when the keeper has no more to say
}

func (k *keeperLink) launch(order keeperOrder) (Handle, error) {
	var update keeperUpdate
	err := errors.Join(k.link.Send(order), k.link.Receive(&update))
	switch {
	case err != nil:
		return Handle{}, fmt.Errorf("the tree's keeper failed: %w", err)
	case update.StartError != nil:
		return Handle{}, update.StartError
	case update.Started == nil:
		return Handle{}, errors.New(update.Error)
	}
	return *update.Started, nil
}

func (k *keeperLink) listen(exited chan struct{}) {
	// A lost keeper counts as an exit, so that the caller goes on to Stop.
	markExited := sync.OnceFunc(func() { close(exited) })
	defer markExited()
	defer close(k.result)
	for update := range launch.Messages[keeperUpdate](k.link) {
		markExited()
		if update.Result != nil {
			k.result <- update.Result
		}
	}
}

// stop has the keeper stop the tree. It returns nil if the keeper is lost.
func (k *keeperLink) stop(ctx context.Context, grace time.Duration) *Result {
	_ = k.Signal(syscall.SIGCONT) // in case somebody froze it
	// If an order cannot be sent the keeper is gone, and result is closed.
	_ = k.link.Send(keeperOrder{Grace: grace})
	defer context.AfterFunc(ctx, func() { _ = k.link.Send(keeperOrder{}) })()
	select {
	case result := <-k.result:
		return result
	case <-time.After(grace + killPatience + keeperSilence):
		return nil
	}
}

// dismiss ends the keeper, whose tree has been stopped.
func (k *keeperLink) dismiss() {
	k.link.Close()
	_ = k.Signal(syscall.SIGKILL) // it has usually exited by itself
	reaper.reap(k.child, 0)
}

// keep is a keeper's main function.
func keep(parent *launch.Link) {
	// Only the parent ends a keeper. A signal that is caught, unlike one that
	// is ignored, is back to its default in the command.
	launch.Catch(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	// Errors in sending are dropped: if the parent is gone, orders ends.
	orders := launch.Messages[keeperOrder](parent)
	first := <-orders
	cmd := first.Command
	if cmd == nil {
		return
	}
	if first.Door != 0 {
		syscall.CloseOnExec(first.Door)
		cmd.Step.Door = os.NewFile(uintptr(first.Door), "door")
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append([]string{}, cmd.Env...) // empty, if it arrived as nil
	tree, err := Own(*cmd)
	if err != nil {
		update := keeperUpdate{Error: err.Error()}
		errors.As(err, &update.StartError)
		_ = parent.Send(update)
		return
	}
	_ = launch.Release(0, 1, 2) // at worst a pipe stays open until Stop
	handle := tree.Handle()
	_ = parent.Send(keeperUpdate{Started: &handle})
	go func() {
		<-tree.Exited()
		_ = parent.Send(keeperUpdate{Exited: true})
	}()

	order := <-orders
	ctx, hurry := context.WithCancel(context.Background())
	defer hurry()
	go func() {
		<-orders
		hurry()
	}()
	result := tree.Stop(ctx, order.Grace)
	_ = parent.Send(keeperUpdate{Result: &result})
}
