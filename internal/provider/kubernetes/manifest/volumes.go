package manifest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	// LabelVolume holds a volume's mark, on the objects that aloft made for it.
	LabelVolume = "aloft.run/volume"
	// SkyPilotVolume holds a volume's name.
	SkyPilotVolume = "skypilot-name"

	// volumeGroup is added to the groups of a pod's user, so that any user can write to a new volume.
	volumeGroup = 1000

	// HomeVolumes stands in for the home folder in a pod's spec, as only the running container knows its own.
	HomeVolumes = "/.aloft-home"
)

// Claim is the PersistentVolumeClaim of a named volume.
func Claim(v provider.Volume) *corev1.PersistentVolumeClaim {
	labels := with(v.Labels, map[string]string{LabelVolume: v.Mark, SkyPilotVolume: v.Name, "parent": "skypilot"})
	return claimOf(v.VolumeSpec, metav1.ObjectMeta{Name: v.CloudName, Namespace: v.Place.Scope, Labels: labels})
}

// EphemeralClaim is a claim that the anchor owns.
func (c *Cluster) EphemeralClaim(a provider.Attachment) *corev1.PersistentVolumeClaim {
	meta := c.meta(c.ClaimName(a))
	meta.Labels = with(a.Volume.Labels, meta.Labels)
	return claimOf(a.Volume.VolumeSpec, meta)
}

func claimOf(spec task.VolumeSpec, meta metav1.ObjectMeta) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: meta}
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.PersistentVolumeAccessMode(spec.AccessMode)}
	claim.Spec.Resources.Requests = corev1.ResourceList{
		corev1.ResourceStorage: *resource.NewQuantity(int64(spec.SizeGB)<<30, resource.BinarySI),
	}
	if spec.StorageClass != "" {
		claim.Spec.StorageClassName = &spec.StorageClass
	}
	return claim
}

// ClaimName is the claim behind an attachment.
func (c *Cluster) ClaimName(a provider.Attachment) string {
	if a.IsEphemeral() {
		return fmt.Sprintf("%s-%.3x", c.Ref.CloudName, sha256.Sum256([]byte(a.Path)))
	}
	return a.Volume.CloudName
}

func (c *Cluster) addVolumes(pod *corev1.Pod) (dockerCache string) {
	// A kubelet never finishes mounting a claim that a pod lists twice.
	listed := map[string]string{}
	for i, a := range c.Request.Volumes {
		key := cmp.Or(a.Volume.HostPath, c.ClaimName(a))
		if listed[key] == "" {
			source := hostFolder(a.Volume.HostPath)
			if a.Volume.Type == task.VolumeClaim {
				source = corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: key}}
			}
			pod.Spec.SecurityContext = claimAccess()
			listed[key] = volume(pod, fmt.Sprint("aloft-volume-", i), a.Path, source).Name
		}
		if a.DockerCache {
			dockerCache = listed[key]
			continue
		}
		at := a.Path
		if inHome, ok := strings.CutPrefix(at, "~/"); ok {
			at = HomeVolumes + "/" + inHome
		}
		mainContainer(pod).VolumeMounts = append(mainContainer(pod).VolumeMounts, corev1.VolumeMount{
			Name: listed[key], MountPath: at, SubPath: a.SubPath, ReadOnly: a.Volume.AccessMode == task.ReadOnlyMany,
		})
	}
	return dockerCache
}

func claimAccess() *corev1.PodSecurityContext {
	return &corev1.PodSecurityContext{FSGroup: new(int64(volumeGroup)), FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch)}
}

// CleanupPod is a pod that empties a volume's host path on one node.
func CleanupPod(v provider.Volume, node string, settings kubesettings.Context) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:   fmt.Sprintf("aloft-sweep-%.8x", sha256.Sum256([]byte(v.Mark+node))),
			Labels: map[string]string{LabelVolume: v.Mark},
		},
		Spec: corev1.PodSpec{
			NodeName: node, RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false),
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name: "sweep", Image: qualified(cmp.Or(settings.DefaultImage, helperImage)),
				Command:                  script(`cd /volume && rm -rf -- ./* ./.[!.]* ./..?*`),
				SecurityContext:          &corev1.SecurityContext{RunAsUser: new(int64(0))},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}
	mount(pod, "volume", "/volume", hostFolder(v.HostPath))
	optOutOfMesh(pod)
	return pod
}

func hostFolder(path string) corev1.VolumeSource {
	return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path, Type: new(corev1.HostPathDirectoryOrCreate)}}
}
