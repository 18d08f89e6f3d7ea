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

// Image is the full name of the image that jobs run in.
func (c *Cluster) Image() string {
	own, _ := PodConfig(c.Settings) // Check has refused any that is not valid
	return qualified(cmp.Or(mainContainer(&own).Image, c.image()))
}

// setImagePolicy makes sure that a tag which was pushed again does not run old code, and that the pods of a cluster all run the same.
func (c *Cluster) setImagePolicy(pod *corev1.Pod) {
	main := mainContainer(pod)
	isFixed := strings.Contains(main.Image, "@") || main.Image == defaultAMDImage ||
		slices.Contains(slices.Collect(maps.Values(skyPilotImages())), main.Image)
	switch {
	case c.Sibling != nil:
		like := MainOf(c.Sibling)
		main.Image, main.ImagePullPolicy = like.Image, like.ImagePullPolicy
		_, digest, _ := strings.Cut(ImageID(c.Sibling), "@")
		if like.ImagePullPolicy == corev1.PullAlways && digest != "" && !strings.Contains(like.Image, "@") {
			main.Image += "@" + digest
		}
	case main.ImagePullPolicy != "", isFixed:
	case c.Placement.ImageLoaded, c.Request.Controller != nil: // a controller must restart while the registry is down
		main.ImagePullPolicy = corev1.PullIfNotPresent
	default:
		main.ImagePullPolicy = corev1.PullAlways
	}
}

// ImageID is the node's name for the image of a pod's main container, once that has started.
func ImageID(pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == Container {
			return status.ImageID
		}
	}
	return ""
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
	image, _, _ = strings.Cut(image, "@")
	return image == bareImage || image == defaultAMDImage || strings.Contains(image, "/skypilotk8s/skypilot")
}
