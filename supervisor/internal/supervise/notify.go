package supervise

import (
	"context"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// Limits on the commands that Config.OnRequest runs. One may well be waiting
// for a person.
const (
	notifierTimeout = 5 * time.Minute
	notifiersAtOnce = 16
)

// notify runs the notifier for each new request of the run and its descendants,
// by whichever route it was made.
func (s *supervision) notify(context.Context) error {
	if s.OnRequest == "" {
		return nil
	}
	protocol.Catch(make(chan os.Signal, 1), syscall.SIGPIPE) // or telling a closed pipe of a failure would end the run
	var notifiers sync.WaitGroup
	defer notifiers.Wait()
	slots := make(chan struct{}, notifiersAtOnce)
	notices, _ := s.gate.Watch(s.work, s.ID) // without them the safety net still works
	told := map[string]bool{}
	for {
		if pending, err := s.gate.Inbox(s.work, s.ID); err == nil {
			still := make(map[string]bool, len(pending))
			for _, request := range pending {
				if still[request.ID] = true; !told[request.ID] {
					slots <- struct{}{}
					notifiers.Go(func() {
						defer func() { <-slots }()
						s.runNotifier(request)
					})
				}
			}
			told = still
		}
		select {
		case <-s.work.Done():
			return nil
		case <-notices:
		case <-time.After(protocol.SafetyNet):
		}
	}
}

func (s *supervision) runNotifier(request admission.InboxRequest) {
	output := s.Exec.Stderr
	err := func() error {
		summary, err := json.Marshal(request)
		if err != nil {
			return err
		}
		input, err := cleanup.ScratchFile(append(summary, '\n'))
		if err != nil {
			return err
		}
		defer input.Close()
		if err := os.Remove(input.Name()); err != nil {
			return err
		}
		cmd := cleanup.OperatorCommand(s.Plan, s.OnRequest, input, output)
		cmd.Env = protocol.SetEnv(cmd.Env, "DEADBOLT_REQUEST_ID="+request.ID)
		s.asides.RLock()
		defer s.asides.RUnlock()
		return cleanup.RunAside(s.work, s.peers.startOutside, cmd, notifierTimeout)
	}()
	if err != nil && s.work.Err() == nil {
		fmt.Fprintf(output, "deadbolt: the notifier for request %s failed: %v\n", request.ID, err)
	}
}
