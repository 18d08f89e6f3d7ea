package vm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// Order is the machines that a cluster needs.
type Order struct {
	provider.Spec
	Settings config.Cloud
	// Arch is amd64 or arm64.
	Arch string
	// Generation is the price list's column of that name.
	Generation string
	// FastNetwork means that the cluster was launched with the best network that its machines can have.
	FastNetwork bool
	// DisableECC means that it was launched with nvidia_gpus.disable_ecc, and has such GPUs.
	DisableECC bool
	// PublicKey is a line of authorized_keys. Each cluster has its own.
	PublicKey string
	// Labels are the config's, the task's, and those that name the cluster and its owner.
	Labels map[string]string
	DiskGB int
	// Image is the machine image that the task names for this region, if any.
	Image string
	// NewUser, if a cloud sets it, is an account that CloudInit makes, for the login to go to.
	NewUser string
	// StopsAtPowerOff is Facts.StopsAtPowerOff.
	StopsAtPowerOff bool
	// SpareKeys means that an SSH key with the cluster's name may be that of another launch which is under way.
	// Prepare then returns ErrKeyNameHeld rather than replace it.
	SpareKeys bool
	// Existing are the machines that it has already. If none is missing, Create will not be called.
	Existing []Machine
	// Ahead means that failover may never come to this place, so Prepare must make nothing that is billed. Create will not be called.
	Ahead bool

	// awaitsLogin means that a machine powers off unless aloft soon logs in.
	awaitsLogin bool
}

// mayShareMore reports whether a cluster that has all its machines needs Prepare, for new ports.
func (o Order) mayShareMore() bool { return len(o.Request.Resources.Ports) > 0 }

// The labels on all that a cluster has. Their values are valid on every cloud.
const (
	ClusterLabel = "aloft-cluster"
	OwnerLabel   = "aloft-owner"
	// LaunchLabel is the provider.Ref.Launch that made it.
	LaunchLabel = "aloft-launch"
	// UserLabel is the one by which SkyPilot's users split their bills.
	UserLabel = "skypilot-user"
)

// powerOffIfAbandoned runs at the first boot. It ends a machine whose launch was killed before there was an agent to do that.
// The four hours are more than booting, setting up and pulling an image may take together.
const powerOffIfAbandoned = `systemd-run --no-block --on-active=4h sh -c 'grep -qsx aloft-agent /proc/[0-9]*/comm || poweroff' || true`

// markLogin and powerOffIfUnwanted end sooner a machine from a queue, which may come long after its launch was killed.
// Twenty minutes are twice what a launch waits for its first login.
const (
	markLogin          = `touch /tmp/.aloft-login`
	powerOffIfUnwanted = `systemd-run --no-block --on-active=20m sh -c ` +
		`'[ -e /tmp/.aloft-login ] || grep -qsx aloft-agent /proc/[0-9]*/comm || poweroff' || true`
)

type cloudInitUser struct {
	Name  string   `json:"name"`
	Sudo  string   `json:"sudo"`
	Shell string   `json:"shell"`
	Keys  []string `json:"ssh_authorized_keys"`
}

// CloudInit is user data that lets the cluster's key in, and runs post_provision_runcmd.
func (o Order) CloudInit() string {
	runcmd := o.Settings.Runcmd
	if o.StopsAtPowerOff {
		runcmd = append([][]string{{"sh", "-c", powerOffIfAbandoned}}, runcmd...)
	}
	if o.awaitsLogin {
		runcmd = append([][]string{{"sh", "-c", powerOffIfUnwanted}}, runcmd...)
	}
	var users []any
	var disableRoot *bool
	if o.NewUser == "root" {
		disableRoot = new(false)
	} else if o.NewUser != "" {
		// Without the word default, the image's own user would not be made.
		users = []any{"default", cloudInitUser{o.NewUser, "ALL=(ALL) NOPASSWD:ALL", "/bin/bash", []string{o.PublicKey}}}
	}
	text, _ := json.Marshal(struct { // strings always encode, and JSON is YAML
		Users       []any      `json:"users,omitempty"`
		DisableRoot *bool      `json:"disable_root,omitempty"`
		Keys        []string   `json:"ssh_authorized_keys"`
		Bootcmd     []string   `json:"bootcmd"`
		Runcmd      [][]string `json:"runcmd,omitempty"`
	}{
		Users: users, DisableRoot: disableRoot, Keys: []string{o.PublicKey},
		// An upgrade holds apt's lock against setup, and can replace the GPU driver under a job.
		Bootcmd: []string{"systemctl mask --now --no-block apt-daily.timer apt-daily-upgrade.timer unattended-upgrades.service || true"},
		Runcmd:  runcmd,
	})
	return "#cloud-config\n" + string(text) + "\n"
}

var notInLabel = regexp.MustCompile(`[^a-z0-9_-]`)

func labelValue(text string) string {
	return fmt.Sprintf("%.63s", notInLabel.ReplaceAllString(strings.ToLower(text), "-"))
}

func (p *Provider) order(ctx context.Context, spec provider.Spec) (Order, error) {
	signer, err := p.signer(ctx, spec.Ref)
	if err != nil {
		return Order{}, err
	}
	var placed placement
	_ = json.Unmarshal(spec.Offer.Placement, &placed) // a discovered cluster may have none
	want := spec.Request.Resources
	order := Order{
		Spec: spec, Settings: p.settings(), Arch: cmp.Or(placed.Arch, "amd64"), Generation: placed.Generation, FastNetwork: placed.FastNetwork,
		DisableECC: placed.DisableECC,
		PublicKey:  keyLine(signer.PublicKey()), SpareKeys: spec.Ref.Launch != "", StopsAtPowerOff: p.facts().StopsAtPowerOff,
		DiskGB: cmp.Or(want.DiskGB, task.DefaultDiskGB), Image: want.Image.In(spec.Ref.Region),
		Labels: map[string]string{UserLabel: labelValue(spec.Ref.OwnerName)},
	}
	// The last nodes of a larger cluster have to wait for the set-up of the first.
	order.awaitsLogin = order.StopsAtPowerOff && p.facts().QueueFor > 0 && spec.Request.NumNodes <= maxClaims
	maps.Copy(order.Labels, order.Settings.Labels)
	maps.Copy(order.Labels, want.Labels)
	order.Labels[ClusterLabel], order.Labels[OwnerLabel] = spec.Ref.CloudName, labelValue(spec.Ref.OwnerID)
	if spec.Ref.Launch != "" && p.facts().ListsLabels {
		order.Labels[LaunchLabel] = spec.Ref.Launch
	}
	return order, nil
}
