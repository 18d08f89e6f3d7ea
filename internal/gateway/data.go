package gateway

import (
	"context"
	"slices"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/task"
)

func (c *call) applyVolume(ctx context.Context, d document) (api.None, error) {
	spec, err := task.ParseVolume(d.name(), []byte(d.Text), nil, c.Local.Providers())
	if err != nil {
		return api.None{}, d.explain(err)
	}
	return c.API.ApplyVolume(ctx, c.Call, spec, c.live)
}

func (c *call) volumes(ctx context.Context, _ api.None) ([]api.Volume, error) {
	return c.Volumes(ctx, c.Call)
}

func (c *call) deleteVolumes(ctx context.Context, req api.DeleteVolumesRequest) (api.None, error) {
	if err := c.CheckUnusedOnControllers(ctx, c.Call, req.Names, req.Purge); err != nil {
		return api.None{}, err
	}
	return c.API.DeleteVolumes(ctx, c.Call, req, c.live)
}

func (c *call) buckets(ctx context.Context, req api.BucketsRequest) ([]api.Bucket, error) {
	return c.API.Buckets(ctx, c.Call, req, c.record)
}

type deleteBucketRequest struct {
	Name string `json:"name"`
}

func (c *call) deleteBucket(ctx context.Context, req deleteBucketRequest) (api.None, error) {
	buckets, err := c.API.Buckets(ctx, c.Call, api.BucketsRequest{}, nil)
	if err != nil {
		return api.None{}, err
	}
	var uris []string
	for _, b := range slices.DeleteFunc(buckets, func(b api.Bucket) bool { return b.Name != req.Name }) {
		uris = append(uris, b.URI)
	}
	if len(uris) == 0 {
		return api.None{}, errcode.Errorf(errcode.NotFound, "aloft has made no bucket %q; storage_ls lists those that it has", req.Name)
	}
	return c.API.DeleteBuckets(ctx, c.Call, api.DeleteBucketsRequest{URIs: uris}, c.live)
}
