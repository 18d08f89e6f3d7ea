package digitalocean

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	longestTag = 255
	// keyLag is how long a new key may be unknown to the service that makes droplets.
	keyLag = 30 * time.Second
)

type newDroplet struct {
	Name   string `json:"name"`
	Region string `json:"region"`
	Size   string `json:"size"`
	// Image is a slug, or the number of one of the user's own.
	Image    any      `json:"image"`
	Keys     []int    `json:"ssh_keys"`
	Tags     []string `json:"tags"`
	UserData string   `json:"user_data"`
}

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	key, err := c.EnsureKey(ctx, order)
	template := newDroplet{
		Region: order.Ref.Region, Size: order.Offer.InstanceType, Image: cmp.Or(order.Image, imageFor(order.Offer.InstanceType)),
		Keys: []int{key.ID.Int()}, UserData: order.CloudInit(),
	}
	if id, err := strconv.Atoi(order.Image); err == nil {
		template.Image = id
	}
	for _, label := range slices.Sorted(maps.Keys(order.Labels)) {
		template.Tags = append(template.Tags, tag(label, order.Labels[label]))
	}
	return func(ctx context.Context, name string) error {
		wanted := template
		wanted.Name = name
		keyIsNew := func(err error) bool { return rest.Failure(err).Mentions("invalid key identifiers") }
		return vm.Retry(ctx, keyLag, keyIsNew, func() error { return c.Create(ctx, "/droplets", wanted) })
	}, err
}

// imageFor picks the image that has the size's GPU driver. The H100 ones serve all of NVIDIA's.
func imageFor(size string) string {
	switch {
	case !strings.HasPrefix(size, "gpu-"):
		return "ubuntu-24-04-x64"
	case strings.HasPrefix(size, "gpu-mi"):
		return "gpu-amd-base"
	case strings.Contains(size, "x8-"):
		return "gpu-h100x8-base"
	}
	return "gpu-h100x1-base"
}

func tag(label, value string) string { return label + ":" + value }

func (c *cloud) CheckOffer(req provider.Request, _ *provider.Offer) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:_-"
	for _, labels := range []map[string]string{c.env.Config.Cloud(name).Labels, req.Resources.Labels} {
		for _, label := range slices.Sorted(maps.Keys(labels)) {
			if t := tag(label, labels[label]); len(t) > longestTag || strings.Trim(t, allowed) != "" {
				return fmt.Errorf("cannot honour the label %s: with its value it must be at most %d letters, digits, colons, dashes and underscores",
					label, longestTag)
			}
		}
	}
	return nil
}
