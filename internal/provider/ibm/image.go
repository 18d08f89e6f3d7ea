package ibm

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// ubuntuLTS matches the stock images of Ubuntu's long-term releases, which are those of April in even years.
var ubuntuLTS = regexp.MustCompile(`^ibm-ubuntu-\d[02468]-04`)

// image returns the id of the task's image, or else of the newest stock one. A deprecated one still boots.
func (c *cloud) image(ctx context.Context, order vm.Order) (string, error) {
	if order.Image != "" {
		return order.Image, nil
	}
	return c.images.Make(order.Ref, order.Ref.Region, order.Arch, func() (string, error) {
		all, err := c.in(order.Ref.Place).list(ctx, images, url.Values{"visibility": {"public"}})
		if err != nil {
			return "", fmt.Errorf("listing images: %w", err)
		}
		rank := map[string]int{"deprecated": 1, "available": 2}
		all = slices.DeleteFunc(all, func(o object) bool {
			return !ubuntuLTS.MatchString(o.Name) || o.System.Architecture != order.Arch || rank[o.Status] == 0
		})
		if len(all) == 0 {
			return "", provider.Errorf(provider.ThisRegion, "it has no image of an Ubuntu LTS; name one in image_id")
		}
		return slices.MaxFunc(all, func(a, b object) int {
			return cmp.Or(cmp.Compare(rank[a.Status], rank[b.Status]), cmp.Compare(ubuntuLTS.FindString(a.Name), ubuntuLTS.FindString(b.Name)),
				cmp.Compare(a.Created, b.Created))
		}).ID, nil
	})
}

// installDriver takes the variable $modules. NVIDIA's branch 580 is the last that runs V100s.
// The GPUs of a machine with NVSwitches do nothing until the fabric manager has joined them.
const installDriver = `set -e
nvidia-smi -L >/dev/null 2>&1 && exit
cloud-init status --wait >/dev/null || true
$apt update >&2
$apt install -y --no-install-recommends "linux-headers-$(uname -r)" "nvidia-headless-580-server$modules" nvidia-utils-580-server >&2
$sudo modprobe --remove nouveau 2>/dev/null || true
$sudo modprobe nvidia
if [ -n "$(ls /proc/driver/nvidia-nvswitch/devices 2>/dev/null)" ]; then
  $apt install -y nvidia-fabricmanager-580 >&2
  $sudo systemctl enable --now nvidia-fabricmanager >&2
fi
nvidia-smi -L >&2`

// hasDriver reports whether installDriver serves a GPU. IBM's B300s need a later branch, and other settings of the kernel.
func hasDriver(gpu string) bool { return accelerator.Maker(gpu) == "nvidia" && gpu != "B300" }

// ExtraSetup implements vm.MachineSetupProvider, as no stock image has a GPU driver.
func (*cloud) ExtraSetup(order vm.Order) vm.MachineSetup {
	gpu, modules := order.Offer.Accelerator.Name, "-open"
	if order.Image != "" || !hasDriver(gpu) {
		return vm.MachineSetup{}
	} else if accelerator.NeedsClosedDriver(gpu) {
		modules = ""
	}
	return vm.MachineSetup{Name: "NVIDIA's driver", Script: "modules=" + modules + "\n" + installDriver}
}
