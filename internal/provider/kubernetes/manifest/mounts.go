package manifest

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider"
)

// prepareMounts takes pairs of a kind and a path. For each it makes a stand-in
// that the image's user owns, and that starts with what the image has there.
const prepareMounts = `n=0
while [ $# -gt 0 ]; do
  to=/.aloft-mounts/$n
  if [ "$1" = file ]; then
    if [ -f "$2" ] && [ -r "$2" ]; then cat "$2"; fi >"$to" || exit
    if [ -x "$2" ]; then chmod +x "$to"; fi
  else
    mkdir -p "$to" || exit
    if [ -d "$2" ]; then cp -pPR "$2/." "$to" 2>/dev/null; chmod u+rwx "$to"; fi
  fi
  n=$((n + 1)); shift 2
done
`

// addMounts makes the task's absolute mounts, and /tmp, writable whoever the
// image's user is and even if its root is read-only.
func (c *Cluster) addMounts(pod *corev1.Pod) {
	main := mainContainer(pod)
	isWritable := func(path string) bool {
		return slices.ContainsFunc(main.VolumeMounts, func(m corev1.VolumeMount) bool { return within(path, m.MountPath) })
	}
	if s := main.SecurityContext; s != nil && s.ReadOnlyRootFilesystem != nil && *s.ReadOnlyRootFilesystem && !isWritable("/tmp") {
		mount(pod, "aloft-tmp", "/tmp", emptyDir())
	}

	mounts := slices.Clone(c.Request.Mounts)
	if c.Request.WritableHosts {
		mounts = append(mounts, provider.Mount{Path: "/etc/hosts", IsFile: true})
	}
	var args []string
	// Parents come first, and then cover what is in them.
	for _, m := range slices.SortedFunc(slices.Values(mounts), func(a, b provider.Mount) int { return strings.Compare(a.Path, b.Path) }) {
		if m.Path == "/" || within(m.Path, "/tmp") || isWritable(m.Path) {
			continue
		}
		main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{
			Name: "aloft-mounts", MountPath: m.Path, SubPath: strconv.Itoa(len(args) / 2),
		})
		kind := "folder"
		if m.IsFile {
			kind = "file"
		}
		args = append(args, kind, m.Path)
	}
	if len(args) > 0 {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{
			Name: "aloft-mounts", Image: main.Image, ImagePullPolicy: main.ImagePullPolicy, Command: script(prepareMounts, args...),
			SecurityContext: main.SecurityContext.DeepCopy(), Resources: withoutDevices(main.Resources),
			TerminationMessagePolicy: main.TerminationMessagePolicy,
			VolumeMounts:             []corev1.VolumeMount{volume(pod, "aloft-mounts", "/.aloft-mounts", emptyDir())},
		})
	}
}

func within(path, folder string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(folder, "/")+"/")
}

// withoutDevices is the resources of an init container. A quota wants them
// stated, and up to the main container's they cost nothing.
func withoutDevices(resources corev1.ResourceRequirements) corev1.ResourceRequirements {
	plain := func(list corev1.ResourceList) corev1.ResourceList {
		list = list.DeepCopy()
		for name := range list {
			if strings.Contains(string(name), "/") {
				delete(list, name)
			}
		}
		return list
	}
	return corev1.ResourceRequirements{Requests: plain(resources.Requests), Limits: plain(resources.Limits)}
}
