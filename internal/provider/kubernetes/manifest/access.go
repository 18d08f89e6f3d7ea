package manifest

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// OpenerDeadline ends a VolumeOpener that nobody waits for any more.
const OpenerDeadline = time.Minute

// OpenFolders is a script for root that does what fsGroup would have. It takes a group, and then paths.
// It changes only a folder that is root's own and empty, as any other may hold someone's data or the node's own files.
// The sticky bit keeps each user's files from the others.
const OpenFolders = `group=$1; shift
for folder; do
  if [ -O "$folder" ] && [ -G "$folder" ] && inside=$(ls -A "$folder") && [ -z "${inside#lost+found}" ]; then
    chgrp "$group" "$folder" && chmod g+rwxs,+t "$folder"
  fi
done
`

// Folder is a place in a pod where storage is mounted for jobs to write to.
type Folder struct {
	Mount  corev1.VolumeMount
	Volume corev1.Volume
}

// Folders lists the mounts of a pod's main container whose storage may ignore fsGroup.
func Folders(pod *corev1.Pod) (folders []Folder) {
	for _, mount := range MainOf(pod).VolumeMounts {
		for _, v := range pod.Spec.Volumes {
			madeByKubelet := v.HostPath != nil && v.HostPath.Type != nil && *v.HostPath.Type == corev1.HostPathDirectoryOrCreate
			claim := v.PersistentVolumeClaim
			writable := madeByKubelet || v.NFS != nil && !v.NFS.ReadOnly || claim != nil && !claim.ReadOnly
			if v.Name == mount.Name && writable && !mount.ReadOnly && mount.SubPathExpr == "" {
				folders = append(folders, Folder{mount, v})
			}
		}
	}
	return folders
}

// OpenArguments are those of OpenFolders.
func OpenArguments(group string, folders []Folder) []string {
	args := []string{group}
	for _, f := range folders {
		args = append(args, f.Mount.MountPath)
	}
	return args
}

// VolumeOpener is a pod that runs OpenFolders beside another, with the image that its node already has.
func (c *Cluster) VolumeOpener(beside *corev1.Pod, group string, folders []Folder) *corev1.Pod {
	meta, _ := customMetadata(c.Settings) // Check has refused any that is not valid
	meta.GenerateName = "aloft-open-volume-"
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: beside.Name, UID: beside.UID}}
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName: beside.Spec.NodeName, RestartPolicy: corev1.RestartPolicyNever,
		ActiveDeadlineSeconds: new(int64(OpenerDeadline.Seconds())),
		ServiceAccountName:    beside.Spec.ServiceAccountName, AutomountServiceAccountToken: new(false),
		ImagePullSecrets: beside.Spec.ImagePullSecrets, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers: []corev1.Container{{
			Name: Container, Image: MainOf(beside).Image, ImagePullPolicy: corev1.PullIfNotPresent, WorkingDir: "/",
			Command: script(OpenFolders, OpenArguments(group, folders)...), Resources: smallResources(),
			Env: []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"}},
			SecurityContext: &corev1.SecurityContext{
				RunAsUser: new(int64(0)), RunAsGroup: new(int64(0)),
				Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"CHOWN", "FSETID"}},
			},
		}},
	}}
	for _, f := range folders {
		mainContainer(pod).VolumeMounts = append(mainContainer(pod).VolumeMounts, f.Mount)
		if !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == f.Volume.Name }) {
			pod.Spec.Volumes = append(pod.Spec.Volumes, f.Volume)
		}
	}
	optOutOfMesh(pod)
	return pod
}

// SecurityOf is the settings that hold for a pod's main container, its own or else the pod's.
func SecurityOf(pod *corev1.Pod) corev1.SecurityContext {
	own := *cmp.Or(MainOf(pod).SecurityContext, &corev1.SecurityContext{})
	shared := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	own.RunAsNonRoot, own.RunAsUser = cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot, new(false)), cmp.Or(own.RunAsUser, shared.RunAsUser)
	own.Privileged = cmp.Or(own.Privileged, new(false))
	return own
}

// MainOf finds the container that jobs run in. A webhook may have put others before it.
func MainOf(pod *corev1.Pod) *corev1.Container {
	return &pod.Spec.Containers[max(0, slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == Container }))]
}
