package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	// SkyPilot's public images are the defaults, since tasks were written for them. Their user is sky, with the ID 1000.
	skyPilotRepository = "us-docker.pkg.dev/sky-dev-465/skypilotk8s/skypilot"
	defaultImage       = skyPilotRepository + ":202605150216"
	defaultNVIDIAImage = skyPilotRepository + "-gpu:202605150216"
	defaultAMDImage    = "docker.io/rocm/dev-ubuntu-22.04:6.4"

	// bareImage is for aloft's own pods that need glibc, and helperImage for those that need only sh.
	bareImage   = "docker.io/library/ubuntu:22.04"
	helperImage = "docker.io/library/busybox:1.37"
)

// skyPilotImages maps the tags of SkyPilot's catalog for Kubernetes to their images.
func skyPilotImages() map[string]string {
	images := map[string]string{}
	for release, tag := range map[string]string{
		"2004": "20250909", "2204": "202605150216", "2204-v1": "202607240748", "2204-v2": "202609010350-ray2.56.1",
	} {
		images["skypilot:custom-cpu-ubuntu-"+release] = skyPilotRepository + ":" + tag
		images["skypilot:custom-gpu-ubuntu-"+release] = skyPilotRepository + "-gpu:" + tag
	}
	return images
}

// TaskImage is the image that a task names for a context, or is empty if the task names none.
func TaskImage(image task.Image, context string) (string, error) {
	if len(image.Machine) == 0 {
		return image.Container, nil
	}
	known, tag := skyPilotImages(), cmp.Or(image.Machine[context], image.Machine[""])
	switch {
	case image.Container != "":
		return "", fmt.Errorf("image_id names both %s and a skypilot: image, and a pod runs one image; remove one of them", image.Container)
	case tag == "":
		return "", fmt.Errorf("image_id names no image for the context %s", context)
	case known[tag] == "":
		return "", fmt.Errorf("cannot honour image_id: %s, which is not one of SkyPilot's images for Kubernetes; those are %s",
			tag, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
	}
	return known[tag], nil
}

// image is the image of the main container, before pod_config.
func (c *Cluster) image() string {
	own, _ := TaskImage(c.Request.Resources.Image, c.Ref.Region) // the offer has checked it
	configured, fallback := c.Settings.DefaultImage, defaultImage
	switch {
	case c.Request.Controller != nil: // it runs only aloft
		fallback = bareImage
	case c.Offer.Accelerator.Count == 0 || c.Placement.Resource == fleet.ResourceTPU:
	case accelerator.IsAMD(c.Offer.Accelerator.Name):
		configured, fallback = cmp.Or(c.Settings.DefaultGPUImage, configured), defaultAMDImage
	default:
		configured, fallback = cmp.Or(c.Settings.DefaultGPUImage, configured), defaultNVIDIAImage
	}
	return qualified(cmp.Or(own, configured, fallback))
}

// settleImage gives a pod that replaces another the image of its siblings, whatever the default has become since.
func (c *Cluster) settleImage(pod *corev1.Pod) {
	if c.Sibling == nil {
		return
	}
	for _, container := range c.Sibling.Spec.Containers {
		if container.Name == Container {
			mainContainer(pod).Image = container.Image
		}
	}
}

// qualified gives an image's name the registry that Docker would assume, since CRI-O refuses to guess one.
func qualified(image string) string {
	first, rest, hasSlash := strings.Cut(image, "/")
	switch {
	case !hasSlash:
		return "docker.io/library/" + image
	case first == "docker.io" && !strings.Contains(rest, "/"):
		return "docker.io/library/" + rest
	case first == "localhost" || strings.ContainsAny(first, ".:") || first != strings.ToLower(first):
		return image
	}
	return "docker.io/" + image
}

// runsAsUser1000 reports whether an image is known to work as that user. SkyPilot's are known in any mirror.
func runsAsUser1000(image string) bool {
	return image == bareImage || image == defaultAMDImage || strings.Contains(image, "/skypilotk8s/skypilot")
}
