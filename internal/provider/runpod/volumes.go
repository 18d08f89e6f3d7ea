package runpod

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	volumeInfra = "runpod/COUNTRY/DATA_CENTRE, such as runpod/CA/CA-MTL-1"

	leastVolumeGB, mostVolumeGB = 10, 4096
	// volumeLag is how long the list of volumes may take to show a change.
	volumeLag = 30 * time.Second
)

var errNoVolume = errors.New("RunPod does not list it")

// withVolumes adds network volumes to the provider.
type withVolumes struct {
	*vm.Provider
	cloud *cloud
}

type volume struct {
	ID         string `json:"id,omitempty"`
	Name       string `json:"name"`
	SizeGB     int    `json:"size"`
	DataCenter string `json:"dataCenter"`
}

type mounts struct {
	Network []mount `json:"network"`
}

type mount struct {
	VolumeID string `json:"volumeId"`
	Path     string `json:"path"`
}

func (c *cloud) volumes(ctx context.Context) ([]volume, error) {
	return rest.Pages(func(int) ([]volume, bool, error) {
		reply, err := rest.Get[struct{ NetworkVolumes []volume }](ctx, &c.Client, "/network-volumes", nil)
		return reply.NetworkVolumes, false, err
	})
}

// find picks a volume from a list. One that is adopted may be named by its ID, as names need not differ.
func find(listed []volume, v provider.Volume) (volume, error) {
	fits := slices.DeleteFunc(slices.Clone(listed), func(l volume) bool {
		return l.Name != v.CloudName && l.ID != v.CloudName || !strings.EqualFold(l.DataCenter, v.Place.Zone)
	})
	switch len(fits) {
	case 0:
		return volume{}, fmt.Errorf("the volume %s in %s: %w", v.CloudName, v.Place.Zone, errNoVolume)
	case 1:
		return fits[0], nil
	}
	return volume{}, fmt.Errorf("%d volumes in %s are named %s; give the ID of one, such as %s, as the name",
		len(fits), v.Place.Zone, v.CloudName, fits[0].ID)
}

func (c *cloud) lookUp(ctx context.Context, v provider.Volume) (volume, error) {
	listed, err := c.volumes(ctx)
	if err != nil {
		return volume{}, fmt.Errorf("listing volumes: %w", err)
	}
	return find(listed, v)
}

func isMissing(err error) bool { return errors.Is(err, errNoVolume) }

func checkVolumes(attachments []provider.Attachment) error {
	for i, a := range attachments {
		switch {
		case a.Volume.Type != task.VolumeRunPod:
			return fmt.Errorf("cannot honour the volume at %s; make one of the type %s with `aloft volumes apply`", a.Path, task.VolumeRunPod)
		case a.SubPath != "":
			return fmt.Errorf("cannot honour sub_path of the volume %s, as RunPod mounts a volume whole", a.Volume.Name)
		case i > 0:
			return fmt.Errorf("cannot honour %d volumes, as a pod can have one", len(attachments))
		}
	}
	return nil
}

func (c *cloud) mountsOf(ctx context.Context, attachments []provider.Attachment) (all mounts, _ error) {
	for _, a := range attachments {
		found, err := c.lookUp(ctx, a.Volume)
		if err != nil {
			return all, provider.WithDefaultScope(provider.TheRequest, err)
		}
		all.Network = append(all.Network, mount{found.ID, a.Path})
	}
	return all, nil
}

// PlanVolume implements provider.VolumeManager. A volume has no labels, so its mark is the end of its name.
func (w withVolumes) PlanVolume(ctx context.Context, spec task.VolumeSpec) (provider.Volume, error) {
	v := provider.Volume{VolumeSpec: spec, CloudName: spec.Name, Place: provider.Place{Provider: name, Region: spec.Region, Zone: spec.Zone}}
	switch {
	case spec.Region == "" || spec.Zone == "":
		return v, errors.New("a volume on RunPod is in one data centre; set infra to " + volumeInfra)
	case !spec.UseExisting && (spec.SizeGB < leastVolumeGB || spec.SizeGB > mostVolumeGB):
		return v, fmt.Errorf("a volume on RunPod has from %d to %d GB, and size is %d", leastVolumeGB, mostVolumeGB, spec.SizeGB)
	}
	account, err := w.cloud.Account(ctx)
	if err != nil {
		return v, err
	}
	v.Place.Identity = account.ID
	if spec.UseExisting {
		found, err := w.cloud.lookUp(ctx, v)
		v.SizeGB = found.SizeGB
		return v, err
	}
	v.Mark = strings.ToLower(rand.Text()[:8])
	v.CloudName = fmt.Sprintf("%.21s-%s", spec.Name, v.Mark) // RunPod takes 30 characters
	return v, nil
}

// CreateVolume implements provider.VolumeManager.
func (w withVolumes) CreateVolume(ctx context.Context, v provider.Volume) error {
	if _, err := w.cloud.lookUp(ctx, v); !isMissing(err) || v.UseExisting {
		return err
	} else if err := w.checkAccount(ctx, v); err != nil {
		return err
	}
	failure := w.cloud.Create(ctx, "/network-volumes", volume{Name: v.CloudName, SizeGB: v.SizeGB, DataCenter: strings.ToUpper(v.Place.Zone)})
	if failure != nil && !rest.Failure(failure).MayHaveWorked() {
		return failure
	}
	err := vm.Retry(ctx, volumeLag, isMissing, func() error {
		_, err := w.cloud.lookUp(ctx, v)
		return err
	})
	if err != nil {
		return errors.Join(failure, err)
	}
	return nil
}

// checkAccount keeps a volume that another account has from being taken for gone.
func (w withVolumes) checkAccount(ctx context.Context, v provider.Volume) error {
	account, err := w.cloud.Account(ctx)
	if err == nil && account.ID != v.Place.Identity {
		return fmt.Errorf("it was made under other credentials (%s, now %s), and these do not list it", v.Place.Identity, account.ID)
	}
	return err
}

// InspectVolumes implements provider.VolumeManager.
func (w withVolumes) InspectVolumes(ctx context.Context, volumes []provider.Volume) []provider.VolumeState {
	listed, err := w.cloud.volumes(ctx)
	var pods []pod
	if err == nil {
		pods, err = w.cloud.pods(ctx)
	}
	if err != nil {
		return slices.Repeat([]provider.VolumeState{{Err: err}}, len(volumes))
	}
	states := make([]provider.VolumeState, len(volumes))
	for i, v := range volumes {
		found, err := find(listed, v)
		if err != nil {
			states[i].Problem = err.Error()
			continue
		}
		for _, p := range pods {
			if p.Status != "TERMINATED" && slices.ContainsFunc(p.Mounts.Network, func(m mount) bool { return m.VolumeID == found.ID }) {
				states[i].Users = append(states[i].Users, p.user())
			}
		}
	}
	return states
}

// user names the cluster of a pod, or else the pod.
func (p pod) user() string {
	if cluster := p.Env[clusterVariable]; cluster != "" {
		return string(cluster)
	}
	return "pod/" + p.Name
}

// DeleteVolume implements provider.VolumeManager.
func (w withVolumes) DeleteVolume(ctx context.Context, v provider.Volume, _ event.Sink) error {
	if v.Mark == "" {
		return nil
	}
	found, err := w.cloud.lookUp(ctx, v)
	if isMissing(err) {
		return w.checkAccount(ctx, v)
	} else if err != nil {
		return err
	}
	if err := w.cloud.Remove(ctx, rest.Delete(rest.Path("network-volumes", found.ID))); err != nil {
		return err
	}
	stillListed := errors.New("RunPod still lists it")
	return vm.Retry(ctx, volumeLag, func(err error) bool { return errors.Is(err, stillListed) }, func() error {
		if _, err := w.cloud.lookUp(ctx, v); err == nil {
			return stillListed
		} else if !isMissing(err) {
			return err
		}
		return nil
	})
}

// AutoMounts implements provider.VolumeManager. Only Kubernetes has them.
func (withVolumes) AutoMounts(provider.Place) ([]config.AutoMount, error) { return nil, nil }
