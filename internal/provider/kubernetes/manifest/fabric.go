package manifest

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
)

const (
	gkeDrivers   = "/home/kubernetes/bin/nvidia"
	gkeLibraries = "/usr/local/nvidia/lib64"
	gkeRegistry  = "us-docker.pkg.dev/gce-ai-infra/"

	tcpxDaemon  = "tcpx-daemon"
	tcpxoDaemon = "tcpxo-daemon"
)

// addFabric wires a pod for its nodes' fast network.
func (c *Cluster) addFabric(pod *corev1.Pod) {
	fabric := c.Placement.Fabric
	if fabric.Kind == "" {
		return
	}
	mainContainer(pod).SecurityContext = &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"IPC_LOCK"}}}
	if fabric.MachineType != "" {
		selectNodes(pod, corev1.LabelInstanceTypeStable, fabric.MachineType)
	}
	// With these NCCL uses InfiniBand, and UCX stays on the pod's own network.
	ncclOnly := func(hca string) map[string]string {
		return map[string]string{"NCCL_IB_HCA": hca, "NCCL_SOCKET_IFNAME": "eth0", "UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth0"}
	}
	switch fabric.Kind {
	case fleet.Nebius, fleet.Together:
		setEnv(pod, map[string]string{"NCCL_IB_HCA": "mlx5", "UCX_NET_DEVICES": strings.Join(numbered("mlx5_%d:1", 0, 7), ",")})
		if gpus := int(c.Offer.Accelerator.Count); fabric.Kind == fleet.Together && gpus > 0 {
			request(pod, "nvidia.com/rdma_ib", gpus)
		}
	case fleet.CoreWeave:
		setEnv(pod, ncclOnly("ibp"))
		request(pod, "rdma/ib", 1)
	case fleet.OCI:
		setEnv(pod, with(ncclOnly("mlx5"), map[string]string{"NCCL_IB_GID_INDEX": "3", "NCCL_IB_TC": "41"}))
		pod.Spec.HostNetwork, mainContainer(pod).SecurityContext.Privileged = true, new(true)
		mount(pod, "infiniband", "/dev/infiniband", hostPath("/dev/infiniband"))
	case fleet.EFA:
		setEnv(pod, map[string]string{"FI_PROVIDER": "efa"})
		if fabric.Adapters > 0 {
			request(pod, fleet.ResourceEFA, fabric.Adapters)
		}
	case fleet.TCPX:
		addTCPX(pod)
	case fleet.TCPXO:
		addTCPXO(pod)
	case fleet.RDMAUltra, fleet.RDMAA4:
		attachNetworks(pod, append([]string{"gvnic-1"}, numbered("rdma-%d", 0, 7)...))
		mount(pod, "nvidia", "/usr/local/nvidia", hostPath(gkeDrivers))
		mount(pod, "gib", "/usr/local/gib", hostPath("/home/kubernetes/bin/gib"))
		setEnv(pod, map[string]string{
			"NCCL_NET": "gIB", "NCCL_NET_GDR_LEVEL": "PIX", "NCCL_IB_GID_INDEX": "3", "NCCL_IB_ADAPTIVE_ROUTING": "1",
			"NCCL_IB_QPS_PER_CONNECTION": "4", "NCCL_IB_TC": "52", "NCCL_IB_FIFO_TC": "84",
			"NCCL_TUNER_CONFIG_PATH": "/usr/local/gib/configs/tuner_config_" + strings.TrimPrefix(string(fabric.Kind), "rdma-") + ".txtpb",
		})
	}
}

func addTCPX(pod *corev1.Pod) {
	attachNetworks(pod, numbered("vpc%d", 1, 4))
	addGPUDirectDaemon(pod, corev1.Container{
		Name: tcpxDaemon, Image: gkeRegistry + "gpudirect-tcpx/tcpgpudmarxd-dev:v2.0.11",
		Command: []string{
			"/tcpgpudmarxd/build/app/tcpgpudmarxd", "--gpu_nic_preset", "a3vm", "--gpu_shmem_type", "fd", "--uds_path", "/run/tcpx", "--setup_param",
			"--verbose 128 2 0",
		},
		VolumeMounts: []corev1.VolumeMount{
			mount(pod, "nvidia", gkeLibraries, hostPath(gkeDrivers+"/lib64")), mount(pod, "tcpx-socket", "/run/tcpx", emptyDir()),
		},
	}, nil)
	setEnv(pod, map[string]string{
		"NCCL_GPUDIRECTTCPX_SOCKET_IFNAME": strings.Join(numbered("eth%d", 1, 4), ","), "NCCL_GPUDIRECTTCPX_CTRL_DEV": "eth0",
		"NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX": "/run/tcpx", "NCCL_SOCKET_IFNAME": "eth0", "NCCL_NET_GDR_LEVEL": "PIX",
		"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple", "NCCL_NSOCKS_PERTHREAD": "4", "NCCL_SOCKET_NTHREADS": "1", "NCCL_P2P_PXN_LEVEL": "0",
		// Each interface's threads stay on cores of its own NUMA node.
		"NCCL_GPUDIRECTTCPX_TX_BINDINGS": "eth1:8-21,112-125;eth2:8-21,112-125;eth3:60-73,164-177;eth4:60-73,164-177",
		"NCCL_GPUDIRECTTCPX_RX_BINDINGS": "eth1:22-35,126-139;eth2:22-35,126-139;eth3:74-87,178-191;eth4:74-87,178-191",
		"NCCL_BUFFSIZE":                  "4194304", "NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS": "500000",
	})
}

func addTCPXO(pod *corev1.Pod) {
	attachNetworks(pod, numbered("vpc%d", 1, 8))
	mount(pod, "aperture-devices", "/dev/aperture_devices", hostPath("/dev/aperture_devices"))
	addGPUDirectDaemon(pod, corev1.Container{
		Name: tcpxoDaemon, Image: gkeRegistry + "gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.17",
		Command:      []string{"bash", "/fts/entrypoint_rxdm_container.sh", "--num_hops=2", "--num_nics=8", "--uid=", "--alsologtostderr"},
		VolumeMounts: []corev1.VolumeMount{mount(pod, "nvidia", "/usr/local/nvidia", hostPath(gkeDrivers))},
	}, []string{"/dev/dmabuf_import_helper"})
	setEnv(pod, map[string]string{
		"NCCL_FASTRAK_IFNAME": strings.Join(numbered("eth%d", 1, 8), ","), "NCCL_FASTRAK_CTRL_DEV": "eth0",
		"NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY": "/dev/aperture_devices", "NCCL_FASTRAK_USE_LLCM": "1", "NCCL_FASTRAK_USE_SNAP": "1",
		"NCCL_FASTRAK_NUM_FLOWS": "2", "NCCL_SOCKET_IFNAME": "eth0", "NCCL_NET_GDR_LEVEL": "PIX",
		"NCCL_TUNER_PLUGIN": "libnccl-tuner.so", "NCCL_TUNER_CONFIG_PATH": gkeLibraries + "/a3plus_tuner_config.textproto",
		"NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE": gkeLibraries + "/a3plus_guest_config.textproto",
		"NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL":           "0", "NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING": "0",
		"NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS": "600000", "NCCL_PROTO": "Simple,LL128",
		"NCCL_MIN_NCHANNELS": "4", "NCCL_BUFFSIZE": "8388608",
	})
}

// attachNetworks gives a GKE pod eth0 on the default network, and one more interface on each of the others.
func attachNetworks(pod *corev1.Pod, networks []string) {
	var interfaces []string
	for i, network := range append([]string{""}, networks...) {
		interfaces = append(interfaces, fmt.Sprintf(`{"interfaceName":"eth%d","network":%q}`, i, cmp.Or(network, "default")))
	}
	pod.Annotations["networking.gke.io/default-interface"] = "eth0"
	pod.Annotations["networking.gke.io/interfaces"] = "[" + strings.Join(interfaces, ",") + "]"
	setEnv(pod, map[string]string{"NCCL_CROSS_NIC": "0"})
}

// addGPUDirectDaemon adds the sidecar that moves data between the network and the GPUs, which it sees without requesting them.
func addGPUDirectDaemon(pod *corev1.Pod, daemon corev1.Container, moreDevices []string) {
	devices := append(append(numbered("/dev/nvidia%d", 0, 7), "/dev/nvidiactl", "/dev/nvidia-uvm"), moreDevices...)
	pod.Annotations["devices.gke.io/container."+daemon.Name] = "- path: " + strings.Join(devices, "\n- path: ") + "\n"
	daemon.SecurityContext = &corev1.SecurityContext{
		Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN", "NET_BIND_SERVICE"}},
	}
	daemon.Env = []corev1.EnvVar{{Name: "LD_LIBRARY_PATH", Value: gkeLibraries}}
	daemon.VolumeMounts = append(daemon.VolumeMounts,
		volume(pod, "sys", "/hostsysfs", hostPath("/sys")), volume(pod, "proc-sys", "/hostprocsysfs", hostPath("/proc/sys")))
	setEnv(pod, map[string]string{
		"NCCL_DYNAMIC_CHUNK_SIZE": "524288", "NCCL_P2P_NET_CHUNKSIZE": "524288",
		"NCCL_P2P_PCI_CHUNKSIZE": "524288", "NCCL_P2P_NVL_CHUNKSIZE": "1048576",
	})
	pod.Spec.Containers = append(pod.Spec.Containers, daemon)
}

func numbered(format string, first, last int) []string {
	var names []string
	for n := first; n <= last; n++ {
		names = append(names, fmt.Sprintf(format, n))
	}
	return names
}
