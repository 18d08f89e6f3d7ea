package kubernetes_test

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// serveRank serves each node's rank on port 8080.
const serveRank = `echo "rank $SKYPILOT_NODE_RANK" >index.html; exec httpd -f -p 8080`

func (w *world) fetch(address, want string) {
	w.t.Helper()
	if w.Context != "lab" {
		return // only there can a test stand inside the cluster's network
	}
	testenv.Eventually(w.t, patience, func() error {
		return match(want, w.kubelab("exec", "sh", "-c", `timeout 5 busybox wget -qO- "$0" || true`, "http://"+address))
	})
}

func TestPortsOnALoadBalancer(t *testing.T) {
	w := newWorld(t)
	w.Must(w.launch("c", "", "--num-nodes", "2", "--ports", "8080", "-d", serveRank)...)
	const service = "service/c-0123abcd--lb"
	w.fetch(w.get("node/"+w.get("pod/"+head("c"), "{.spec.nodeName}"), "{.status.addresses[0].address}")+":"+w.get(service,
		"{.spec.ports[0].nodePort}"), "rank 0")
	w.has(w.get("endpoints/c-0123abcd--lb", "{.subsets[*].addresses[*].targetRef.name}"), `\A`+head("c")+`\z`)

	// The cloud's controller hands out an address, and holds the Service until the balancer is gone.
	asking := w.start("status", "c", "--endpoint", "8080")
	w.Kubectl("patch", service, "--subresource=status", "--type=merge", "-p",
		`{"status":{"loadBalancer":{"ingress":[{"hostname":"lb.test"}]}}}`)
	w.has(asking.succeeds(), `\Alb.test:8080\n\z`)
	w.Must(w.launch("c", "", "--ports", "9000-9001")...)
	w.has(w.Must("status", "c", "--endpoints"), "8080: lb.test:8080.9000: lb.test:9000.9001: lb.test:9001")
	w.has(w.get(service, "{.spec.ports[*].name}"), "port8080 port9000 port9001")

	w.Kubectl("patch", service, "--type=merge", "-p", `{"metadata":{"finalizers":["lab.test/balancer"]}}`)
	down := w.start("down", "-y", "c")
	down.says(`waiting for \[lab.test/balancer\] to release`)
	w.has(w.Must("status"), "^c .*INIT")
	w.Kubectl("patch", service, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	down.succeeds()
}

func TestPortsOnAnIngress(t *testing.T) {
	w := newWorld(t)
	class := "nginx-" + w.Namespace
	w.applyGlobal("{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: " + class + "}, spec: {controller: lab.test/none}}")
	w.Must(w.launch("c", "ports: ingress, ingress_class: "+class, "--ports", "8080-8081")...)
	const ingress = "ingress/c-0123abcd"
	path := "/skypilot/" + w.Namespace + "/c-0123abcd/8081"
	w.has(w.Kubectl("get", ingress, "-o", "yaml"), `rewrite-target: /\$2`, `name: c-0123abcd--port-8081.*path: `+path+`\(/\|\$\)\(\.\*\)`)
	w.has(w.get("service/c-0123abcd--port-8081", "{.spec.selector}"), `index":"0"`)
	w.Kubectl("patch", ingress, "--subresource=status", "--type=merge", "-p",
		`{"status":{"loadBalancer":{"ingress":[{"hostname":"in.test"}]}}}`)
	w.has(w.Must("status", "c", "--endpoint", "8081"), `\Ahttp://in.test`+path+`\n\z`)
}

func TestPortsOnIngressNginxWithoutALoadBalancer(t *testing.T) {
	w := newWorld(t)
	w.needLab()
	w.applyGlobal(`{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: nginx}, spec: {controller: lab.test/none}}`)
	w.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: ingress-nginx}}`)
	controller := w.Write("controller.yaml", `{apiVersion: v1, kind: Service, spec: {type: NodePort, ports: [{name: http, port: 80}]},
  metadata: {name: ingress-nginx-controller, namespace: ingress-nginx, annotations: {skypilot.co/external-ip: edge.test}}}`)
	port := w.Apply(controller, "-o", "jsonpath={.spec.ports[0].nodePort}")
	w.Must(w.launch("c", "ports: ingress", "--ports", "8080")...)
	w.has(w.Must("status", "c", "--endpoint", "8080"), `\Ahttp://edge.test:`+port+`/skypilot/`)
}

func TestPortsOnThePodsAddress(t *testing.T) {
	w := newWorld(t)
	w.Must(w.launch("c", "ports: podip", "--ports", "8080", "-d", serveRank)...)
	address := strings.TrimSpace(w.Must("status", "c", "--endpoint", "8080"))
	w.has(address, `\A`+w.get("pod/"+head("c"), "{.status.podIP}")+`:8080\z`)
	w.fetch(address, "rank 0")
	w.has(w.Kubectl("get", "services", "-o", "name"), `\Aservice/`+head("c")+`\n\z`)
}
