package fleet

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// IsFromRegistry reports whether a node's ID for an image shows that it was pulled. One that was loaded by hand has no
// digest, or one under a name that containerd or Podman made up.
func IsFromRegistry(id string) bool {
	return strings.Contains(id, "@") && !strings.Contains("/"+id, "/import-") && !strings.HasPrefix(id, "localhost/")
}

func (f *Fleet) addImages(images []corev1.ContainerImage) {
	if f.pulled == nil {
		f.pulled = map[string]bool{}
	}
	for _, image := range images {
		pulled := slices.ContainsFunc(image.Names, IsFromRegistry)
		for _, name := range image.Names {
			f.pulled[name] = f.pulled[name] || pulled
		}
	}
}

// IsLoaded reports whether some nodes have an image that was loaded by hand, and none has pulled it. The name is a full one.
func (f *Fleet) IsLoaded(image string) bool {
	if !strings.Contains(image[strings.LastIndex(image, "/")+1:], ":") {
		image += ":latest"
	}
	pulled, present := f.pulled[image]
	return present && !pulled
}
