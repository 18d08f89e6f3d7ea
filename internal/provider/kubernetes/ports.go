package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

const addressTimeout = time.Minute

var errNoAddress = errors.New("it has no address yet")

func portsOf(anchor *corev1.ConfigMap) (ports manifest.Ports) {
	_ = json.Unmarshal([]byte(anchor.Annotations[manifest.AnnotationPorts]), &ports) // without the annotation there are none
	return ports
}

// choosePortMode keeps the mode that a cluster's ports already have, so that addresses
// which were handed out stay good. It refuses a mode that cannot work before that is recorded.
func (l *launch) choosePortMode(ctx context.Context, anchor *corev1.ConfigMap) error {
	if anchor != nil && len(portsOf(anchor).Ranges) > 0 {
		mode := portsOf(anchor).Mode
		if l.Settings.Ports != "" && l.Settings.Ports != mode {
			l.events.Warnf("%s keeps opening its ports by %s; kubernetes.ports applies to new clusters.", l.Ref.Name, mode)
		}
		l.Settings.Ports = mode
	}
	if ports := l.Ports(); ports.Mode != manifest.PortsIngress || len(ports.Ranges) == 0 {
		return nil
	}
	if class, err := l.client.IngressClasses().Get(ctx, l.IngressClass()); class == nil && err == nil {
		return fmt.Errorf("cannot honour `kubernetes.ports: ingress`: the cluster has no IngressClass %s; "+
			"name one in kubernetes.ingress_class, or set kubernetes.ports to loadbalancer or podip", l.IngressClass())
	}
	return nil
}

// Endpoints implements provider.PortOpener.
func (p *Provider) Endpoints(ctx context.Context, ref provider.Ref) (map[int]string, error) {
	client, err := p.client(ref.Place)
	if err != nil {
		return nil, err
	}
	anchor, err := client.ConfigMaps().Get(ctx, ref.CloudName)
	if err != nil {
		return nil, err
	} else if !isAnchor(anchor, ref) {
		return nil, fmt.Errorf("%s is gone; `aloft status -r` says why", ref.Name)
	}
	ports := portsOf(anchor)
	var host string
	switch ports.Mode {
	case manifest.PortsPodIP:
		head := manifest.PodName(ref, 0)
		if anchor.Annotations[manifest.AnnotationDurable] != "" {
			head, err = podName(ctx, client, ref, provider.Node{ID: durablePrefix + ref.CloudName})
		}
		if err == nil {
			host, err = awaitAddress(ctx, client.Pods(), head, func(pod *corev1.Pod) string { return pod.Status.PodIP })
		}
	case manifest.PortsLoadBalancer:
		host, err = awaitAddress(ctx, client.Services(), manifest.BalancerName(ref), balancerHost)
		if errors.Is(err, errNoAddress) {
			if e := diagnose.InOrder(eventsOf(ctx, client, "Service", manifest.BalancerName(ref))).LastWarning(); e != nil {
				err = fmt.Errorf("%w (%s)", err, e.Message)
			}
			err = fmt.Errorf(
				"%w; if the cluster makes no load balancers, use `aloft port-forward`, or launch with kubernetes.ports set to ingress or podip", err)
		}
	case manifest.PortsIngress:
		host, err = ingressHost(ctx, client, ref)
	}
	if err != nil {
		return nil, err
	}
	endpoints := map[int]string{}
	for _, port := range ports.Numbers() {
		endpoints[port] = net.JoinHostPort(host, strconv.Itoa(port))
		if ports.Mode == manifest.PortsIngress {
			endpoints[port] = "http://" + host + manifest.IngressPath(ref, port)
		}
	}
	return endpoints, nil
}

func balancerHost(service *corev1.Service) string {
	for _, entry := range service.Status.LoadBalancer.Ingress {
		return cmp.Or(entry.IP, entry.Hostname)
	}
	return ""
}

// ingressHost is the host, and the port if it is not 80, of the controller that serves a cluster's Ingress.
func ingressHost(ctx context.Context, client *kubeapi.Client, ref provider.Ref) (string, error) {
	ingress, err := client.Ingresses().Get(ctx, ref.CloudName)
	if err != nil {
		return "", err
	}
	// Where ingress-nginx has no load balancer, only its own Service tells how to reach it.
	if ingress != nil && *cmp.Or(ingress.Spec.IngressClassName, new("")) == "nginx" {
		controller, _ := client.Services().In("ingress-nginx").Get(ctx, "ingress-nginx-controller") // the Ingress may tell too
		if controller != nil && balancerHost(controller) != "" {
			return bracketed(balancerHost(controller)), nil
		} else if controller != nil {
			host := cmp.Or(append(controller.Spec.ExternalIPs, controller.Annotations["skypilot.co/external-ip"], "localhost")...)
			for _, port := range controller.Spec.Ports {
				if port.Name == "http" && port.NodePort != 0 {
					return net.JoinHostPort(host, strconv.Itoa(int(port.NodePort))), nil
				}
			}
		}
	}
	return awaitAddress(ctx, client.Ingresses(), ref.CloudName, func(ingress *networkingv1.Ingress) string {
		for _, entry := range ingress.Status.LoadBalancer.Ingress {
			return bracketed(cmp.Or(entry.IP, entry.Hostname))
		}
		return ""
	})
}

func bracketed(host string) string {
	withPort := net.JoinHostPort(host, "")
	return withPort[:len(withPort)-1]
}

// awaitAddress waits for a controller to give an object its address.
func awaitAddress[T kubeapi.Object](
	ctx context.Context, resource kubeapi.Resource[T], name string, address func(T) string,
) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, addressTimeout, errNoAddress)
	defer cancel()
	object, err := resource.Await(ctx, name, func(object T) bool { return address(object) != "" })
	if errors.Is(err, kubeapi.ErrMissing) {
		return "", fmt.Errorf("%w; launching the cluster again puts it back", err)
	} else if err != nil {
		return "", err
	}
	return address(object), nil
}
