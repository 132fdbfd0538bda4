package supervise

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/cleanup"
)

// checkHealth passes while there is nothing to check: between attempts, during
// a pause, and while a slow starter is within its start period.
func (s *supervision) checkHealth(ctx context.Context) error {
	var err error
	tree := s.active.Load()
	if tree != nil {
		s.sick.CompareAndSwap(nil, new(errors.New("it did not answer in time")))
		err = s.probe(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		s.noteHealth(tree, err == nil)
		starting := !tree.healthy.Load() && time.Since(tree.began) < s.Health.StartPeriod
		if starting || s.active.Load() != tree {
			err = nil
		}
	}
	if err == nil {
		s.sick.Store(nil)
	} else {
		s.sick.Store(&err)
	}
	return err
}

func (s *supervision) probe(ctx context.Context) error {
	if s.Health.URL != "" {
		return probeURL(ctx, s.Health.URL, s.Health.Timeout)
	}
	cmd := s.JobCommand("/bin/sh", "-c", s.Health.Command)
	s.chores.RLock()
	defer s.chores.RUnlock()
	return cleanup.RunToEnd(ctx, procgroup.Start, cmd, s.Health.Timeout)
}

// probeURL uses a new connection each time, no proxy, and follows no redirect.
func probeURL(ctx context.Context, address string, limit time.Duration) error {
	client := http.Client{
		Timeout:       limit,
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	failure, _ := errors.AsType[*url.Error](err) // as all of Do's errors are
	if failure != nil && failure.Timeout() {
		return fmt.Errorf("timed out after %v", limit)
	} else if failure != nil {
		return failure.Err // the URL may hold a secret
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	return nil
}
