package api

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

func checkReplicaAutostop(t *task.Task) error {
	if t.Autostop.WaitsForGPU() {
		return errcode.Errorf(errcode.Invalid,
			"cannot honour `wait_for: gpu` in a service or a pool, which would replace what ended; let it scale down")
	}
	return nil
}

func checkMode(mode serve.Mode) error {
	if mode != serve.Rolling && mode != serve.BlueGreen {
		return errcode.Errorf(errcode.Invalid, "the mode must be %s or %s", serve.Rolling, serve.BlueGreen)
	}
	return nil
}

// checkCounts refuses what the parser would have, as a task may have been written as JSON.
func checkCounts(t *task.Task) error {
	const most = 10_000
	counts := []int{}
	if s := t.Service; s != nil {
		counts = append(counts, s.MaxHeld, s.Replicas.Min, s.Replicas.Max, s.Replicas.Max-s.Replicas.Min, s.Replicas.Overprovision,
			s.Replicas.BaseOnDemand)
	} else {
		counts = append(counts, t.Pool.Min, t.Pool.Max, t.Pool.Max-t.Pool.Min)
	}
	if slices.Min(counts) < 0 || slices.Max(counts) > most {
		return errcode.Errorf(errcode.Invalid, "counts of replicas, workers and held requests must be from 0 to %d", most)
	}
	return nil
}

// checkServiceName gives a request a name if it has none, and reports whether that is a new one.
func checkServiceName(ctx context.Context, state *store.Store, call Call, req *ServiceRequest) (isNew bool, _ error) {
	if req.Name == "" {
		req.Name = fmt.Sprintf("sky-%s-%s", serve.Noun(req.Pool), strings.ToLower(rand.Text()[:4]))
	}
	if cluster.CheckName(req.Name+"-1") != nil || cluster.CheckName(req.Name) != nil || len(req.Name) > maxServiceName {
		return false, errcode.Errorf(errcode.Invalid,
			"%q cannot name a %s: start with a letter, end with a letter or digit, use only those and - _ . between, and stay within %d characters",
			req.Name, serve.Noun(req.Pool), maxServiceName)
	}
	existing, err := state.Service(ctx, req.Name)
	switch {
	case errors.Is(err, store.ErrNotFound) && (req.Pool || !req.Update):
		return true, nil
	case err == nil && existing.Pool != req.Pool:
		return false, errcode.Errorf(errcode.Invalid, "%s is a %s; choose another name", req.Name, serve.Noun(existing.Pool))
	case err == nil && !req.Pool && !req.Update:
		return false, errcode.Errorf(errcode.Invalid, "the service %s exists; `aloft serve update %[1]s` gives it a new version", req.Name)
	}
	if existing, err = findOpenService(ctx, state, req.OnService); err != nil {
		return false, err
	}
	return false, call.MayUseService(existing)
}
