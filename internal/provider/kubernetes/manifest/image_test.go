package manifest_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/task"
)

const skyPilot = "us-docker.pkg.dev/sky-dev-465/skypilotk8s/skypilot"

func podOf(t *testing.T, change func(*manifest.Cluster)) *corev1.Pod {
	t.Helper()
	var cluster manifest.Cluster
	cluster.Ref.Region, cluster.Request.NumNodes, cluster.Placement.Resource = "here", 1, "nvidia.com/gpu"
	change(&cluster)
	pod, err := cluster.Pod(0)
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestTheImageOfAPod(t *testing.T) {
	named := func(image string) func(*manifest.Cluster) {
		return func(c *manifest.Cluster) { c.Request.Resources.Image.Container = image }
	}
	gpu := func(name string) func(*manifest.Cluster) {
		return func(c *manifest.Cluster) { c.Offer.Accelerator = task.Accelerator{Name: name, Count: 1} }
	}
	for want, change := range map[string]func(*manifest.Cluster){
		skyPilot + ":202605150216":            func(*manifest.Cluster) {},
		skyPilot + "-gpu:202605150216":        gpu("L4"),
		"docker.io/rocm/dev-ubuntu-22.04:6.4": gpu("MI300X"),
		"docker.io/library/ubuntu:22.04":      func(c *manifest.Cluster) { c.Request.Controller = &provider.Controller{} },
		"docker.io/library/debian:12":         named("debian:12"),
		"docker.io/library/alpine":            named("docker.io/alpine"),
		"docker.io/pytorch/pytorch":           named("pytorch/pytorch"),
		"localhost/mine":                      named("localhost/mine"),
		"registry:5000/mine:1":                named("registry:5000/mine:1"),
		"docker.io/acme/base:1":               func(c *manifest.Cluster) { c.Settings.DefaultImage = "acme/base:1" },
		skyPilot + "-gpu:20250909": func(c *manifest.Cluster) {
			c.Request.Resources.Image.Machine = map[string]string{"here": "skypilot:custom-gpu-ubuntu-2004", "there": "skypilot:other"}
		},
		"ubuntu:22.04": func(c *manifest.Cluster) {
			c.Sibling = &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: manifest.Container, Image: "ubuntu:22.04"}}}}
		},
	} {
		if got := podOf(t, change).Spec.Containers[0].Image; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestHelperPodsPullSmallImages(t *testing.T) {
	probe, err := new(manifest.Cluster).Probe("node", false)
	if err != nil {
		t.Fatal(err)
	}
	for _, pod := range []*corev1.Pod{probe, manifest.CleanupPod(provider.Volume{}, "node", kubesettings.Context{})} {
		if image := pod.Spec.Containers[0].Image; !strings.HasPrefix(image, "docker.io/library/") {
			t.Errorf("%s runs %s", pod.Spec.Containers[0].Name, image)
		}
	}
}

func TestTheDefaultImageGetsANumericUserWhereRootIsForbidden(t *testing.T) {
	restricted := podOf(t, func(*manifest.Cluster) {})
	manifest.Restrict(restricted)
	byConfig := podOf(t, func(c *manifest.Cluster) {
		c.Settings.DefaultImage = "mirror.example/skypilotk8s/skypilot:1"
		c.Settings.PodConfig = fragments(`{"spec":{"containers":[{"securityContext":{"runAsNonRoot":true}}]}}`)
	})
	for _, pod := range []*corev1.Pod{restricted, byConfig} {
		if s := pod.Spec.SecurityContext; s == nil || s.RunAsUser == nil || *s.RunAsUser != 1000 {
			t.Errorf("%s has the security context %v", pod.Spec.Containers[0].Image, s)
		}
	}
}
