package gcp

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// gpuDirect is one of the ways in which the GPUs of different machines reach each other without their hosts' memory.
type gpuDirect struct {
	vm.MachineSetup
	// networks are those that a machine has beyond the usual one, in the order of its interfaces.
	networks []dataNetwork
	// onCOS means that it needs the kernel of Container-Optimized OS, on which jobs can run only in a container.
	onCOS bool
	// note tells the user what is left to do.
	note string
}

const cosImage = "projects/cos-cloud/global/images/family/cos-121-lts"

// gpuDirects maps each machine type that has GPUDirect to its kind.
func gpuDirects() map[string]gpuDirect {
	return map[string]gpuDirect{"a3-highgpu-8g": tcpx(), "a3-megagpu-8g": tcpxo(), "a3-ultragpu-8g": rdma(), "a4-highgpu-8g": rdma()}
}

// gpuDirectOf returns the zero value for a cluster that has none.
func gpuDirectOf(order vm.Order) gpuDirect {
	if !order.FastNetwork {
		return gpuDirect{}
	}
	return gpuDirects()[order.Offer.InstanceType]
}

func (c *cloud) admitGPUDirect(req provider.Request, offer *provider.Offer) error {
	setting := "gcp.enable_gpu_direct"
	if req.Resources.NetworkTier == "best" {
		setting = "network_tier: best"
	} else if !c.settings().gpuDirect {
		return nil
	}
	switch direct, has := gpuDirects()[offer.InstanceType]; {
	case !has:
		return fmt.Errorf("cannot honour %s on %s; only %s have GPUDirect",
			setting, offer.InstanceType, strings.Join(slices.Sorted(maps.Keys(gpuDirects())), ", "))
	case direct.onCOS && req.Resources.Image.Container == "":
		return fmt.Errorf("cannot honour %s on %s without a container, as %s needs Container-Optimized OS; set image_id to docker:IMAGE",
			setting, offer.InstanceType, direct.Name)
	case direct.onCOS && c.env.Config.DisableECC:
		return fmt.Errorf("cannot honour nvidia_gpus.disable_ecc with %s, whose image has no driver when it boots; remove one", direct.Name)
	default:
		offer.Notes = append(offer.Notes, strings.TrimSpace(fmt.Sprintf("For %s the cluster gets %d VPC networks of its own. %s",
			direct.Name, len(direct.networks), direct.note)))
		return nil
	}
}

const gpuDirectRegistry = "us-docker.pkg.dev/gce-ai-infra/"

// cosPrelude undoes what Container-Optimized OS does at each boot: it has no GPU driver, drops
// incoming connections, and runs no program from a disk. The agent is one, in the login's home.
const cosPrelude = `set -e
executable() {
  mountpoint -q "$1" || $sudo mount --bind "$1" "$1"
  $sudo mount -o remount,exec "$1"
}
executable /home
[ -z "$($sudo docker ps --quiet --filter name=^gpudirect-manager$)" ] || exit 0
$sudo cos-extensions install gpu -- --version=latest >&2
executable /var/lib/nvidia
$sudo iptables -C INPUT -p tcp -j ACCEPT 2>/dev/null || $sudo iptables -I INPUT -p tcp -j ACCEPT
$sudo docker rm --force gpudirect-manager >/dev/null 2>&1 || :
`

// onCOS makes the script that installs NCCL's plugin in a folder, and starts the manager that receives data for the GPUs.
// The manager comes last, as its presence tells the next run that all is done.
func onCOS(before, installer, folder, manager string) string {
	return cosPrelude + before + `
$sudo docker run --rm --volume /var/lib:/var/lib ` + gpuDirectRegistry + installer + ` install --install-nccl >&2
executable ` + folder + `
$sudo docker run --detach --name gpudirect-manager --privileged --network host --volume /var/lib/nvidia:/usr/local/nvidia \
  --env LD_LIBRARY_PATH=/usr/local/nvidia/lib64 ` + manager + ` >&2
`
}

// runOptions are those of a container that pins memory, and has some mounts and variables.
func runOptions(volumes []string, variables ...string) []string {
	options := []string{"--cap-add=IPC_LOCK", "--ulimit=memlock=-1", "--ulimit=stack=67108864"}
	for _, volume := range volumes {
		options = append(options, "--volume="+volume)
	}
	for _, variable := range variables {
		options = append(options, "--env="+variable)
	}
	return options
}

func tcpx() gpuDirect {
	return gpuDirect{onCOS: true, networks: slices.Repeat([]dataNetwork{{mtu: 8244, subnets: 1}}, 4), MachineSetup: vm.MachineSetup{
		Name: "GPUDirect-TCPX",
		Script: onCOS("", "gpudirect-tcpx/nccl-plugin-gpudirecttcpx", "/var/lib/tcpx",
			`--volume /run/tcpx:/run/tcpx --entrypoint /tcpgpudmarxd/build/app/tcpgpudmarxd `+gpuDirectRegistry+`gpudirect-tcpx/tcpgpudmarxd `+
				`--gpu_nic_preset a3vm --gpu_shmem_type fd --uds_path /run/tcpx --setup_param "--verbose 128 2 0"`),
		RunOptions: runOptions([]string{"/var/lib/nvidia:/usr/local/nvidia", "/var/lib/tcpx:/usr/local/tcpx", "/run/tcpx:/run/tcpx"},
			"LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/tcpx/lib64", "NCCL_SOCKET_IFNAME=eth0", "NCCL_CROSS_NIC=0", "NCCL_NET_GDR_LEVEL=PIX",
			"NCCL_GPUDIRECTTCPX_CTRL_DEV=eth0", "NCCL_GPUDIRECTTCPX_SOCKET_IFNAME=eth1,eth2,eth3,eth4",
			"NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX=/run/tcpx",
			"NCCL_ALGO=Ring", "NCCL_PROTO=Simple", "NCCL_NSOCKS_PERTHREAD=4", "NCCL_SOCKET_NTHREADS=1", "NCCL_P2P_PXN_LEVEL=0"),
	}}
}

func tcpxo() gpuDirect {
	return gpuDirect{onCOS: true, networks: slices.Repeat([]dataNetwork{{mtu: 8244, subnets: 1}}, 8), MachineSetup: vm.MachineSetup{
		Name: "GPUDirect-TCPXO",
		Script: onCOS("$sudo modprobe import-helper", "gpudirect-tcpxo/nccl-plugin-gpudirecttcpx-dev:v1.0.15", "/var/lib/tcpxo",
			gpuDirectRegistry+"gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21 --num_hops=2 --num_nics=8"),
		RunOptions: runOptions([]string{"/var/lib/nvidia:/usr/local/nvidia", "/var/lib/tcpxo:/var/lib/tcpxo"},
			"LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/var/lib/tcpxo/lib64", "NCCL_SOCKET_IFNAME=eth0", "NCCL_CROSS_NIC=0", "NCCL_NET_GDR_LEVEL=PIX",
			"NCCL_FASTRAK_CTRL_DEV=eth0", "NCCL_FASTRAK_IFNAME=eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8", "NCCL_FASTRAK_USE_SNAP=1",
			"NCCL_FASTRAK_NUM_FLOWS=2"),
	}}
}

// installGIB adds Google's build of NCCL to an image that has the drivers.
const installGIB = `set -e
[ ! -d /usr/local/gib ] || exit 0
key=/etc/apt/trusted.gpg.d/aloft-google.asc
$sudo curl --fail --silent --show-error --max-time 120 --output $key https://packages.cloud.google.com/apt/doc/apt-key.gpg
echo "deb https://packages.cloud.google.com/apt gpudirect-gib-apt main" | $sudo tee /etc/apt/sources.list.d/nccl-gib.list >/dev/null
{ $apt update && $apt install -y nccl-gib; } >&2
`

func rdma() gpuDirect {
	return gpuDirect{
		networks: []dataNetwork{{mtu: 8896, subnets: 1}, {mtu: 8896, subnets: 8, roce: true}},
		note:     "Run `source /usr/local/gib/scripts/set_nccl_env.sh` before a program that uses NCCL.",
		MachineSetup: vm.MachineSetup{
			Name: "GPUDirect RDMA", Script: installGIB,
			RunOptions: append(runOptions([]string{"/usr/local/gib:/usr/local/gib"}), "--device=/dev/infiniband"),
		},
	}
}
