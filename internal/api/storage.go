package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// Bucket is a bucket that aloft made.
type Bucket struct {
	Name       string    `json:"name"`
	URI        string    `json:"uri"`
	Store      string    `json:"store"`
	Status     string    `json:"status"`
	Persistent bool      `json:"persistent"`
	Updated    time.Time `json:"updated"`
	Command    string    `json:"command"`
	UsedBy     []string  `json:"used_by,omitempty"`
}

// BucketsRequest is the request of Buckets.
type BucketsRequest struct {
	// Patterns pick buckets by name. Without any, all are listed.
	Patterns []string `json:"patterns,omitempty"`
}

// DeleteBucketsRequest is the request of DeleteBuckets.
type DeleteBucketsRequest struct {
	URIs []string `json:"uris"`
	// Secrets hold credentials, as a task's would.
	Secrets map[string]task.Secret `json:"secrets,omitempty"`
}

// Targets implements Targeted.
func (r DeleteBucketsRequest) Targets() []auth.Target { return targets(auth.BucketKind, r.URIs...) }

// MountsRequest is the request of EnableMounts.
type MountsRequest struct {
	// Region is a Kubernetes context, or "" for all that are allowed.
	Region string `json:"region,omitempty"`
}

// Buckets lists the caller's buckets, from the records.
func (s *Service) Buckets(ctx context.Context, call Call, req BucketsRequest, events event.Sink) ([]Bucket, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	records, listErr := m.Store.Buckets(ctx)
	planned, planErr := s.plannedUses(ctx, call)
	clusters, err := m.Store.Clusters(ctx)
	if err = errors.Join(listErr, planErr, err); err != nil {
		return nil, err
	}
	buckets := []Bucket{}
	for _, b := range slices.DeleteFunc(records, func(b store.Bucket) bool { return !call.Owns(b.OwnerID) }) {
		buckets = append(buckets, Bucket{
			Name: b.Name, URI: b.URI, Store: b.Store, Status: string(b.Status), Persistent: b.Persistent, Updated: b.Updated, Command: b.LastUse,
			UsedBy: joinUsers(m.HideUsers(cluster.BucketUsers(clusters, b.URI), clusters), planned.ofBucket(b)),
		})
	}
	return matching(buckets, func(b Bucket) string { return b.Name }, req.Patterns, "Bucket", events)
}

// DeleteBuckets deletes buckets that aloft made, with all that they hold.
func (s *Service) DeleteBuckets(ctx context.Context, call Call, req DeleteBucketsRequest, events event.Sink) (None, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return None{}, err
	}
	given := environ.Vars{}
	for name, secret := range req.Secrets {
		given[name] = string(secret)
	}
	planned, err := s.plannedUses(ctx, call)
	if err != nil {
		return None{}, err
	}
	for _, uri := range req.URIs {
		if record, missing := m.Store.Bucket(ctx, uri); missing == nil && len(planned.ofBucket(record)) > 0 {
			err = errors.Join(err, InUseError(uri, planned.ofBucket(record)))
			continue
		}
		err = errors.Join(err, m.DeleteBucket(ctx, uri, given, events))
	}
	return None{}, err
}

// EnableMounts installs what unprivileged nodes need to mount buckets.
func (s *Service) EnableMounts(ctx context.Context, call Call, req MountsRequest, events event.Sink) (None, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return None{}, err
	}
	for _, p := range m.Providers {
		if enabler, ok := p.(provider.MountEnabler); ok {
			err = errors.Join(err, enabler.EnableMounts(ctx, req.Region, events))
		}
	}
	return None{}, err
}
