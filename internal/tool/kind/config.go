package kind

import (
	"fmt"
	"hash/crc32"
	"regexp"
	"strings"
)

const (
	// DefaultName is SkyPilot's, so that its context is kind-skypilot.
	DefaultName = "skypilot"
	// NumPorts is how many node ports a cluster has.
	NumPorts         = 100
	defaultFirstPort = 30000
)

// Cluster is a Kubernetes cluster of one node, which is a container on this machine.
type Cluster struct {
	Name string
	// FirstPort is the first of its node ports. If it is 0, the name decides.
	FirstPort int
	// GPUs gives the node all of this machine's GPUs.
	GPUs bool
}

// Context is the cluster's name in the kubeconfig.
func (c Cluster) Context() string { return "kind-" + c.Name }

func (c Cluster) node() string { return c.Name + "-control-plane" }

// Ports returns the first and the last node port.
func (c Cluster) Ports() (first, last int) {
	switch {
	case c.FirstPort != 0:
		first = c.FirstPort
	case c.Name == DefaultName:
		first = defaultFirstPort
	default: // Linux gives outgoing connections the ports from 32768
		first = defaultFirstPort + NumPorts*int(1+crc32.ChecksumIEEE([]byte(c.Name))%26)
	}
	return first, first + NumPorts - 1
}

var validName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,48}[a-z0-9])?$`)

// Check says what is wrong with the name or the ports.
func (c Cluster) Check() error {
	if !validName.MatchString(c.Name) {
		return fmt.Errorf("%q cannot name a cluster of kind; use up to 50 lower-case letters and digits, with - or . in between", c.Name)
	}
	if first, last := c.Ports(); first < 1024 || last > 65535 {
		return fmt.Errorf("--port-start takes a number from 1024 to %d", 65536-NumPorts)
	}
	return nil
}

// kind applies the patch whose version is that of the node's kubeadm. The two versions spell a list of flags differently.
const configStart = `apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
kubeadmConfigPatches:
  - |
    apiVersion: kubeadm.k8s.io/v1beta3
    kind: ClusterConfiguration
    apiServer:
      extraArgs: {service-node-port-range: "%[1]d-%[2]d"}
  - |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: ClusterConfiguration
    apiServer:
      extraArgs: [{name: service-node-port-range, value: "%[1]d-%[2]d"}]
nodes:
  - role: control-plane
    labels: {ingress-ready: "true"}
`

// config is the cluster as kind reads it. A node port has the same number on this machine, so an endpoint needs no translation.
func (c Cluster) config() string {
	var text strings.Builder
	first, last := c.Ports()
	fmt.Fprintf(&text, configStart, first, last)
	if c.GPUs { // NVIDIA's runtime takes this mount as a request for every GPU
		text.WriteString("    extraMounts: [{hostPath: /dev/null, containerPath: /var/run/nvidia-container-devices/all}]\n")
	}
	text.WriteString("    extraPortMappings:\n")
	for port := first; port <= last; port++ {
		fmt.Fprintf(&text, "      - {containerPort: %d, hostPort: %[1]d, listenAddress: 127.0.0.1}\n", port)
	}
	return text.String()
}
