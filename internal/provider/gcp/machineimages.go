package gcp

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// isMachineImage reports whether an image_id names a copy of a whole instance, and not of a disk.
func isMachineImage(image string) bool { return strings.Contains(image, "/machineImages/") }

func admitMachineImage(req provider.Request, offer *provider.Offer) error {
	if want := req.Resources; isMachineImage(want.Image.In(offer.Region)) && (want.DiskGB > 0 || want.DiskTier != "") {
		return errors.New("cannot honour disk_size or disk_tier with a machine image, which brings its own disks; remove them")
	}
	return nil
}

// checkMachineImage refuses an image from which a machine would inherit what aloft could not remove, or has not priced.
func (c *cloud) checkMachineImage(ctx context.Context, order vm.Order) error {
	if !isMachineImage(order.Image) {
		return nil
	}
	source, err := c.machineImages.Get(order.Image, func() (instance, error) {
		path := rest.Path(strings.Split(relative(order.Image), "/")...)
		image, err := rest.Get[struct{ InstanceProperties instance }](ctx, c.compute, path, fields("instanceProperties"))
		return image.InstanceProperties, err
	})
	switch {
	case err != nil:
		return provider.Errorf(provider.ThisProvider, "reading the machine image: %w", err)
	case slices.ContainsFunc(source.Disks, func(d disk) bool { return !d.AutoDelete }):
		return provider.Errorf(provider.ThisProvider,
			"the machine image has a disk that would be billed after the cluster is gone; make it from an instance whose disks are all auto-delete")
	case len(source.GuestAccelerators) > 0 && order.Offer.Accelerator.Count == 0:
		return provider.Errorf(provider.ThisProvider, "the machine image has GPUs, which would be billed; ask for them in accelerators")
	}
	return nil
}
