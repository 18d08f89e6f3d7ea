package gcp_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

const apiRoot = "/compute/v1/"

func (f *fake) networks() (paths []string) {
	for at := range f.objects {
		if strings.Contains(at, "/global/networks/") {
			paths = append(paths, at)
		}
	}
	return paths
}

// usersOf returns the objects that refer to one.
func (f *fake) usersOf(at string) (users []string) {
	for other, body := range f.objects {
		if strings.Contains(body, `"`+strings.TrimPrefix(at, apiRoot)+`"`) {
			users = append(users, other)
		}
	}
	return users
}

// listNetworks ignores the filter.
func (f *fake) listNetworks() string {
	listed := []string{`{"name": "default"}`}
	for _, at := range f.networks() {
		subnets, _ := json.Marshal(slices.DeleteFunc(append([]string{}, f.usersOf(at)...), func(user string) bool {
			return !strings.Contains(user, "/subnetworks/")
		}))
		listed = append(listed, fmt.Sprintf(`{"name": %q, "subnetworks": %s}`, path.Base(at), subnets))
	}
	return `{"kind": "list", "items": [` + strings.Join(listed, ",") + "]}"
}

// interfacesOf describes the extra interfaces in a request for a machine, by following them to their networks.
func (f *fake) interfacesOf(create string) (described []string) {
	var asked struct {
		NetworkInterfaces []struct {
			Subnetwork, NICType string
			AccessConfigs       []struct{}
		}
	}
	_, body, _ := strings.Cut(create, " ")
	_ = json.Unmarshal([]byte(body), &asked) // it has been checked
	ranges := []netip.Prefix{netip.MustParsePrefix("192.168.3.0/24")}
	for _, nic := range asked.NetworkInterfaces[1:] {
		var subnet struct {
			Network     string
			IPCIDRRange netip.Prefix
		}
		var vpc struct {
			Name, NetworkProfile string
			MTU                  int
		}
		if json.Unmarshal([]byte(f.objects[apiRoot+nic.Subnetwork]), &subnet) != nil ||
			json.Unmarshal([]byte(f.objects[apiRoot+subnet.Network]), &vpc) != nil {
			f.t.Errorf("%s or its network does not exist", nic.Subnetwork)
		}
		if slices.ContainsFunc(ranges, subnet.IPCIDRRange.Overlaps) || len(nic.AccessConfigs) > 0 {
			f.t.Errorf("%s has a public address, or %s overlaps one of %s", nic.Subnetwork, subnet.IPCIDRRange, ranges)
		}
		ranges = append(ranges, subnet.IPCIDRRange)
		_, isOpen := f.objects[apiRoot+"projects/research/global/firewalls/"+vpc.Name]
		described = append(described, fmt.Sprint(nic.NICType, " ", vpc.MTU, " ", path.Base(vpc.NetworkProfile), " ", isOpen))
	}
	return described
}

// recorder stands in for a program that would change a machine.
const recorder = "#!/bin/sh\necho \"${0##*/} $*\" >>/var/tmp/ran\n"

func TestRDMAMachinesGetTheirNetworksAndLeaveNone(t *testing.T) {
	t.Parallel()
	w, api := subject().Setup(t)
	f := api.(*fake)
	w.Equip(vmtest.Kit{Programs: map[string]string{"sudo": recorder}})
	launch := subject().Launch("dev", "--gpus", "H200:8", "--use-spot", "--config", "gcp.enable_gpu_direct=true", "--num-nodes", "2")
	vmtest.Want(t, w.User.Must(launch...), "2 VPC networks", "set_nccl_env.sh")
	f.with(func() {
		want := append([]string{"GVNIC 8896 . true"}, slices.Repeat([]string{"MRDMA 8896 us-central1-a-vpc-roce false"}, 8)...)
		if got := f.interfacesOf(f.creates[0]); !slices.Equal(got, want) || len(f.networks()) != 2 {
			t.Errorf("in %d networks, the interfaces are %q, want %q", len(f.networks()), got, want)
		}
		vmtest.Want(t, f.creates[0], `"resourcePolicies":["aloft-dev`, "with-nvidia", `subnetworks/default","nicType":"GVNIC"`)
	})

	w.User.Must("stop", "-y", "dev")
	w.User.Must("start", "-y", "dev")
	f.with(func() {
		if ran := f.booted[1].Read("ran"); strings.Count(ran, "install -y nccl-gib") != 2 {
			t.Errorf("the set-up was not run at both the launch and the start:\n%s", ran)
		}
	})
	w.User.Must("down", "-y", "dev")
	if len(f.Leftovers()) > 0 {
		t.Errorf("left behind: %q", f.Leftovers())
	}
}

func TestTCPXMachinesAreSetUpBeforeTheirContainer(t *testing.T) {
	for gpus, want := range map[string]struct {
		networks int
		ran      []string
	}{
		"H100:8": {4, []string{
			"remount,exec /var/lib/tcpx\n", "--gpu_nic_preset a3vm", "docker create", "--env=NCCL_GPUDIRECTTCPX_SOCKET_IFNAME=eth1,eth2,eth3,eth4",
		}},
		"H100-MEGA:8": {8, []string{
			"modprobe import-helper", "remount,exec /var/lib/tcpxo\n", "--num_nics=8", "docker create", "--volume=/var/lib/tcpxo:/var/lib/tcpxo",
		}},
	} {
		t.Run(gpus, func(t *testing.T) {
			t.Parallel()
			w, api := subject().Setup(t)
			f := api.(*fake)
			w.Equip(vmtest.Kit{
				Programs: map[string]string{"sudo": recorder, "docker": recorder + `[ "$1" != create ] || { echo "no GPUs here" >&2; exit 1; }`},
			})
			vmtest.Want(t, w.User.Run(subject().Launch("dev", "--gpus", gpus, "--network-tier", "best", "--image-id", "docker:trainer")...).Stderr,
				"no GPUs here")
			f.with(func() {
				vmtest.Want(t, f.creates[0], "family/cos-", "update_disabled")
				if got := strings.Count(f.creates[0], `"GVNIC"`); got != want.networks+1 {
					t.Errorf("the machine has %d interfaces, want %d", got, want.networks+1)
				}
				rest := f.booted[0].Read("ran")
				for _, step := range append([]string{"remount,exec /home", "cos-extensions install gpu", "remount,exec /var/lib/nvidia"}, want.ran...) {
					_, after, found := strings.Cut(rest, step)
					rest = after
					if !found {
						t.Fatalf("%q is missing or out of order in:\n%s", step, f.booted[0].Read("ran"))
					}
				}
			})
			if left := f.Leftovers(); len(left) > 0 {
				t.Errorf("left behind: %q", left)
			}
		})
	}
}

func TestGPUDirectThatCannotBeHad(t *testing.T) {
	t.Parallel()
	w, api := subject().Setup(t)
	f := api.(*fake)
	f.with(func() { f.networkQuota = 5 })
	for flags, says := range map[string]string{
		"--gpus L4":        "cannot honour network_tier: best on g2-standard-4",
		"--gpus tpu-v6e-1": "cannot honour network_tier: best on TPU-VM",
		"--gpus H100:8 --image-id docker:trainer --config nvidia_gpus.disable_ecc=true": "cannot honour " +
			"nvidia_gpus.disable_ecc with GPUDirect-TCPX",
		"--gpus H100:8": "set image_id to docker:IMAGE",
		"--gpus H100-MEGA:8 --image-id docker:trainer": "Quota 'NETWORKS' exceeded",
		"--gpus H200:8 --use-spot":                     "setting up GPUDirect RDMA failed: sudo: not on a test host",
	} {
		vmtest.Want(t, w.User.Run(subject().Launch("dev", strings.Fields("--network-tier best "+flags)...)...).Stderr, says)
		if left := f.Leftovers(); len(left) > 0 {
			t.Fatalf("%s left behind: %q", flags, left)
		}
	}
}
