package supervise

import (
	"context"
	"os"
	"sync"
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
// by whichever route it was made, and tells the terminal of those that are held.
func (s *supervision) notify(context.Context) error {
	watched := s.Watched && s.gate.Store != nil // one supervisor speaks for the runs nested in it
	if s.OnRequest == "" && !watched {
		return nil
	}
	var notifiers sync.WaitGroup
	defer notifiers.Wait()
	slots := make(chan struct{}, notifiersAtOnce)
	notices, _ := s.gate.Watch(s.work, s.ID) // without them the safety net still works
	told := map[string]bool{}
	for {
		pending, err := s.gate.Inbox(s.work, s.ID)
		if err == nil {
			still := make(map[string]bool, len(pending))
			for _, request := range pending {
				still[request.ID] = true
				if !told[request.ID] && watched && s.peers.approvalWait(request.Run) > 0 {
					s.guard.Put(protocol.Update{Held: request.Tool + " waits for approval; from another terminal: deadbolt pending " + request.ID})
				}
				if told[request.ID] || s.OnRequest == "" {
					continue
				}
				slots <- struct{}{}
				notifiers.Go(func() {
					defer func() { <-slots }()
					err := s.runNotifier(request)
					if err != nil && s.work.Err() == nil {
						s.warn("the notifier for request %s failed: %v", request.ID, err)
					}
				})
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

func (s *supervision) runNotifier(request admission.InboxRequest) error {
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
	cmd := s.OperatorCommand(s.OnRequest, input, s.Exec.Stderr, "DEADBOLT_REQUEST_ID="+request.ID)
	s.chores.RLock()
	defer s.chores.RUnlock()
	return cleanup.RunToEnd(s.work, s.peers.startOutside, cmd, notifierTimeout)
}
