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
	if tree := s.attempt.Load(); tree != nil {
		s.watcher.sick.CompareAndSwap(nil, new(errors.New("it did not answer in time")))
		if err = s.probe(ctx); ctx.Err() != nil {
			return ctx.Err()
		}
		starting := !tree.healthy.Load() && time.Since(tree.began) < s.Health.StartPeriod
		if err == nil {
			tree.healthy.Store(true)
		} else if starting || s.attempt.Load() != tree {
			err = nil
		}
	}
	if err == nil {
		s.watcher.sick.Store(nil)
	} else {
		s.watcher.sick.Store(&err)
	}
	return err
}

func (s *supervision) probe(ctx context.Context) error {
	if s.Health.URL != "" {
		return probeURL(ctx, s.Health.URL, s.Health.Timeout)
	}
	cmd := procgroup.Command{
		Args: []string{"/bin/sh", "-c", s.Health.Command},
		Env:  s.Exec.Env, Dir: s.Exec.Dir, User: s.Exec.User, Containment: s.Exec.Containment,
	}
	s.asides.RLock()
	defer s.asides.RUnlock()
	return cleanup.RunAside(ctx, procgroup.Start, cmd, s.Health.Timeout)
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
	if failure, ok := errors.AsType[*url.Error](err); ok && failure.Timeout() {
		return fmt.Errorf("timed out after %v", limit)
	} else if ok {
		return failure.Err // the URL may hold a secret
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	return nil
}
