package manifest

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// The ways to open ports.
const (
	PortsLoadBalancer = "loadbalancer"
	PortsIngress      = "ingress"
	PortsPodIP        = "podip"
)

const (
	maxIngressPorts = 256
	// kindContext is SkyPilot's local cluster, which has an ingress controller and no load balancer.
	kindContext = "kind-skypilot"
)

// Ports is the open ports of a cluster, and how they were opened.
type Ports struct {
	Mode   string           `json:"mode"`
	Ranges []task.PortRange `json:"ranges"`
}

// Numbers lists each port.
func (p Ports) Numbers() []int {
	var numbers []int
	seen := map[int]bool{}
	for _, r := range p.Ranges {
		for port := r.First; port <= r.Last; port++ {
			if !seen[port] {
				numbers, seen[port] = append(numbers, port), true
			}
		}
	}
	return numbers
}

// Ports is the ports that the cluster should have open.
func (c *Cluster) Ports() Ports {
	ports := Ports{Mode: cmp.Or(c.Settings.Ports, PortsLoadBalancer), Ranges: c.Request.Resources.Ports}
	if c.Ref.Region == kindContext && ports.Mode == PortsLoadBalancer {
		ports.Mode = PortsIngress
	}
	return ports
}

// BalancerName is the name of the Service of PortsLoadBalancer.
func BalancerName(ref provider.Ref) string { return ref.CloudName + "--lb" }

// IngressPath is where the Ingress of PortsIngress serves a port.
func IngressPath(ref provider.Ref, port int) string {
	return fmt.Sprintf("/skypilot/%s/%s/%d", ref.Scope, ref.CloudName, port)
}

func portServiceName(ref provider.Ref, port int) string {
	return ref.CloudName + "--port-" + strconv.Itoa(port)
}

// Services is a headless Service for each pod, and those of the open ports.
func (c *Cluster) Services() []*corev1.Service {
	var services []*corev1.Service
	for index := range c.Request.NumNodes {
		headless := c.service(PodName(c.Ref, index), index)
		headless.Spec.ClusterIP, headless.Spec.PublishNotReadyAddresses = corev1.ClusterIPNone, true
		services = append(services, headless)
	}
	switch ports := c.Ports(); {
	case len(ports.Ranges) == 0:
	case ports.Mode == PortsLoadBalancer:
		balancer := c.service(BalancerName(c.Ref), 0, ports.Numbers()...)
		balancer.Spec.Type = corev1.ServiceTypeLoadBalancer
		balancer.Annotations = with(map[string]string{"service.beta.kubernetes.io/coreweave-load-balancer-type": "public"}, balancer.Annotations)
		services = append(services, balancer)
	case ports.Mode == PortsIngress:
		for _, port := range ports.Numbers() {
			services = append(services, c.service(portServiceName(c.Ref, port), 0, port))
		}
	}
	return services
}

func (c *Cluster) service(name string, index int, ports ...int) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: c.meta(name),
		Spec:       corev1.ServiceSpec{Selector: map[string]string{LabelCluster: c.Ref.CloudName, LabelIndex: strconv.Itoa(index)}},
	}
	for _, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: "port" + strconv.Itoa(port), Protocol: corev1.ProtocolTCP, Port: int32(port),
		})
	}
	return service
}

// IngressClass is the class of the cluster's Ingress.
func (c *Cluster) IngressClass() string { return cmp.Or(c.Settings.IngressClass, "nginx") }

// Ingress serves all the open ports. It is one object, as a controller reloads for each.
func (c *Cluster) Ingress() *networkingv1.Ingress {
	class := c.IngressClass()
	ingress := &networkingv1.Ingress{ObjectMeta: c.meta(c.Ref.CloudName), Spec: networkingv1.IngressSpec{IngressClassName: &class}}
	// The Ingress API has no way to strip a prefix; only these annotations do.
	kind, suffix := networkingv1.PathTypePrefix, ""
	if strings.Contains(class, "nginx") {
		kind, suffix = networkingv1.PathTypeImplementationSpecific, "(/|$)(.*)"
		ingress.Annotations = with(map[string]string{
			"nginx.ingress.kubernetes.io/use-regex": "true", "nginx.ingress.kubernetes.io/rewrite-target": "/$2",
		}, ingress.Annotations)
	}
	var http networkingv1.HTTPIngressRuleValue
	for _, port := range c.Ports().Numbers() {
		backend := networkingv1.IngressServiceBackend{
			Name: portServiceName(c.Ref, port), Port: networkingv1.ServiceBackendPort{Number: int32(port)},
		}
		http.Paths = append(http.Paths, networkingv1.HTTPIngressPath{
			Path: IngressPath(c.Ref, port) + suffix, PathType: &kind, Backend: networkingv1.IngressBackend{Service: &backend},
		})
	}
	ingress.Spec.Rules = []networkingv1.IngressRule{{IngressRuleValue: networkingv1.IngressRuleValue{HTTP: &http}}}
	return ingress
}
