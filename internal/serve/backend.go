package serve

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/managed"
	"github.com/aloft-run/aloft/internal/pools"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/upload"
)

// RealBackend implements Backend.
type RealBackend struct {
	Admitter *admission.Admitter
	Store    *store.Store
	// Fence fails once another server has taken the services over.
	Fence func(context.Context) error
}

// FilesHolder is the name under which the files of a service or a pool are kept.
func FilesHolder(name string) string { return "service/" + name }

// Open implements Backend.
func (w RealBackend) Open(ctx context.Context, service store.Service, spec *Spec, purpose OpenMode) (Clusters, error) {
	var m *cluster.Manager
	var bundle upload.Bundle
	call, err := w.Admitter.Accounts.RestoreCaller(ctx, spec.Caller)
	if purpose == ToWatch {
		m, err = w.Admitter.CleanupManager(ctx, auth.Caller{ID: service.OwnerID, Name: service.OwnerName}, service.Workspace, call, err)
	} else if err = cmp.Or(err, call.Needs(auth.User, "launching a replica")); err == nil {
		if err := json.Unmarshal(spec.Files, &bundle); err != nil {
			return nil, fmt.Errorf("reading the list of the service's files: %w", err)
		}
		m, err = w.Admitter.Manager(ctx, call)
	}
	if err != nil {
		return nil, err
	}
	files, err := w.Admitter.Uploads.Open(ctx, call.Caller, bundle)
	return RealClusters{managed.New(m, managed.ServiceOwner(service.Name, service.Pool), w.Fence), files}, err
}

// ReleaseFiles implements Backend.
func (w RealBackend) ReleaseFiles(ctx context.Context, service store.Service) error {
	return w.Admitter.Uploads.Release(ctx, FilesHolder(service.Name))
}

// Load implements Backend.
func (w RealBackend) Load(ctx context.Context, pool string) (int, map[int]bool, error) {
	return pools.Load(ctx, w.Store, pool)
}

// Retention implements Backend.
func (w RealBackend) Retention() Retention {
	rules := w.Admitter.Accounts.Hosting.Config().Server
	return Retention{Lines: rules.ServiceLogRetention, Failures: rules.ReplicaLogRetention}
}
