package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

// rolloutWait is the flags with which a command waits for a new version of a service.
type rolloutWait struct {
	wanted  bool
	timeout time.Duration
}

func (w *rolloutWait) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&w.wanted, "wait", false, "wait until the version has taken over, and fail if it fails or is rolled back")
	cmd.Flags().DurationVar(&w.timeout, "wait-timeout", 0, "with --wait, fail after this `DURATION`, such as 30m; the rollout goes on")
}

func (w *rolloutWait) check(async bool) error {
	switch {
	case w.wanted && async:
		return usagef("--wait and --async do not go together; leave one out")
	case w.timeout < 0, w.timeout > 0 && !w.wanted:
		return usagef("--wait-timeout needs --wait, and a time above 0")
	}
	return nil
}

// awaitRollout returns nil once the version that a service has just been given has taken over.
func (a *app) awaitRollout(ctx context.Context, ops *api.Client, call api.Call, applied api.ServiceState, timeout time.Duration) error {
	name, version, told := applied.Name, applied.Version, ""
	for began := time.Now(); ; {
		found, err := ops.Services(ctx, call, api.ServicesRequest{Patterns: []string{name}}, nil)
		if err != nil {
			return fmt.Errorf("waiting for version %d of %s: %w", version, name, err)
		} else if len(found) == 0 || found[0].Status == "SHUTTING_DOWN" || !found[0].Created.Equal(applied.Created) {
			return fmt.Errorf("%s was taken down", name)
		}
		now := &found[0]
		switch {
		case now.Version != version:
			return fmt.Errorf("version %d of %s was replaced by version %d before it had taken over", version, name, now.Version)
		case now.Rollout == api.RolloutFailed, now.Rollout == api.RolloutRolledBack:
			return fmt.Errorf("%s: %s", name, now.Problem)
		case now.Rollout == api.RolloutDone:
			a.out.Printf("Version %d of %s has taken over.\n", version, name)
			return nil
		case timeout > 0 && time.Since(began) >= timeout:
			return fmt.Errorf("version %d of %s has not taken over after %s, and its rollout goes on: %s",
				version, name, timeout, describeRollout(now))
		}
		if news := describeRollout(now); news != told {
			told = news
			a.out.Printf("Waiting for version %d: %s.\n", version, ui.Printable(news))
		}
		if err := wake.After(ctx, 500*time.Millisecond); err != nil {
			return err
		}
	}
}

func describeRollout(s *api.ServiceState) string {
	ready := 0
	for _, r := range s.Replicas {
		if r.Version == s.Version && r.Status == "READY" {
			ready++
		}
	}
	text := fmt.Sprintf("%d of %d replicas ready", ready, s.Wanted)
	if s.Rollout == api.RolloutCanary {
		text += ", as a canary"
	}
	if s.Problem != "" {
		text += "; " + s.Problem
	}
	return text
}
