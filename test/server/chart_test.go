package server_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestKubernetesAcceptsTheChart(t *testing.T) {
	t.Parallel()
	helm := testenv.Server(t, "helm", "helm")
	cluster, user := testenv.Kubernetes(t), testenv.NewUser(t)
	cluster.Kubectl("label", "namespace", cluster.Namespace, "pod-security.kubernetes.io/warn=restricted")
	render := func(values string) testenv.Result {
		return testenv.Capture(t, user.Program(helm, "template", "team", filepath.Join(testenv.Root(), "deploy", "helm", "aloft"),
			"--namespace", cluster.Namespace, "--kube-version", "1.34.0",
			"--values", user.Write("values.yaml", "image: aloft.test/aloft:1\n"+values)))
	}
	for values, want := range map[string]string{
		"taskNamespaces: [default]\ncreateTaskNamespaces: false": "persistentvolumeclaim/team-aloft",
		`
taskNamespaces: []
replicas: 2
config: {limits: {gpus: 8}}
database: {secretName: db}
oidc: {secretName: oidc}
tls: {secretName: tls}
ingress: {host: aloft.test, className: nginx, tlsSecretName: tls}
env: [{name: A, value: "b: c"}]
volumes: [{name: aws, secret: {secretName: aws}}]
volumeMounts: [{name: aws, mountPath: /home/aloft/.aws}]`: "ingress.networking.k8s.io/team-aloft",
	} {
		rendered := render(values)
		apply := exec.CommandContext(t.Context(), "kubectl", "--kubeconfig", cluster.Kubeconfig, "--cache-dir", t.TempDir(),
			"create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--namespace=", "-f", "-")
		apply.Stdin = strings.NewReader(rendered.Stdout)
		if result := testenv.Capture(t, apply); result.Code != 0 || !strings.Contains(result.Stdout, want) {
			t.Errorf("with %s:\n%s%s", values, rendered.Stderr, result.Output())
		}
	}
	says(t, render("replicas: 2").Stderr, "need PostgreSQL")
	says(t, render("taskNamespaces: ["+cluster.Namespace+"]").Stderr, "own namespace")
}
