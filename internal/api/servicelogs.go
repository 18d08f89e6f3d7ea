package api

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
)

// ServiceLogsRequest picks the log of a replica, or else the balancer's log or the controller's.
type ServiceLogsRequest struct {
	OnService
	Replica  int  `json:"replica,omitempty"`
	Balancer bool `json:"balancer,omitempty"`
	// Tail is a number of lines; 0 means all.
	Tail   int  `json:"tail,omitempty"`
	Follow bool `json:"follow,omitempty"`
}

// ServiceLogs copies one of a service's logs to w.
func (s *Service) ServiceLogs(ctx context.Context, call Call, req ServiceLogsRequest, w io.Writer, events event.Sink) (None, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return None{}, err
	}
	if _, err := findService(ctx, state, req.OnService); err != nil {
		return None{}, err
	}
	if req.Replica != 0 {
		return None{}, s.replicaLog(ctx, call, state, req, w, events)
	}
	source := serve.ControllerLog
	if req.Balancer {
		source = serve.BalancerLog
	}
	for after, first := int64(0), true; ; first = false {
		lines, err := state.ServiceLines(ctx, req.Name, source, after)
		if first && req.Tail > 0 {
			lines = lines[max(0, len(lines)-req.Tail):]
		}
		for _, line := range lines {
			after = line.Time.UnixNano()
			if _, err := fmt.Fprintf(w, "%s  %s\n", line.Time.UTC().Format(time.DateTime), line.Text); err != nil {
				return None{}, err
			}
		}
		if _, gone := findService(ctx, state, req.OnService); err != nil || !req.Follow || gone != nil {
			return None{}, err
		}
		if err := wake.After(ctx, 500*time.Millisecond); err != nil {
			return None{}, err
		}
	}
}

func (s *Service) replicaLog(
	ctx context.Context, call Call, state *store.Store, req ServiceLogsRequest, w io.Writer, events event.Sink,
) error {
	for told := false; ; told = true {
		replicas, err := state.Replicas(ctx, req.Name)
		i := slices.IndexFunc(replicas, func(r store.Replica) bool { return r.ID == req.Replica })
		if err != nil {
			return err
		} else if i < 0 {
			return errcode.Errorf(errcode.NotFound, "%s has no replica %d; the logs of one that was removed in good order are not kept",
				req.Name, req.Replica)
		}
		r := replicas[i]
		kept, err := state.LastLog(ctx, r)
		switch {
		case err != nil:
			return err
		case kept != nil || r.Removed:
			_, err := fmt.Fprintf(w, "%s%s: %s\n", lastLines(kept, req.Tail), r.Status, r.Reason)
			return err
		case r.JobID != 0:
			_, err := s.Logs(ctx, call, LogsRequest{Cluster: r.Cluster, JobID: r.JobID, Tail: req.Tail, Follow: req.Follow},
				struct{ io.Writer }{w}, events)
			return err
		case !req.Follow || r.Status != store.ReplicaProvisioning && !r.Status.Ended():
			events.Notef("It is %s, and has no log. `aloft logs %s --provision` shows its launch.", r.Status, r.Cluster)
			return nil
		case !told:
			events.Notef("Waiting for it to be launched.")
		}
		if err := wake.After(ctx, 500*time.Millisecond); err != nil {
			return err
		}
	}
}

func lastLines(text []byte, count int) []byte {
	for i := len(text) - 2; i >= 0 && count > 0; i-- {
		if text[i] == '\n' {
			if count--; count == 0 {
				return text[i+1:]
			}
		}
	}
	return text
}
