package manifest

import (
	corev1 "k8s.io/api/core/v1"
)

const (
	dockerImage   = "docker.io/library/docker:28-dind"
	buildKitImage = "docker.io/moby/buildkit:v0.25.1-rootless"
	engineDir     = "/run/aloft-engine"
)

// addDocker runs a container engine beside the task, and gives the task that engine's own client.
// cache names the pod's volume for its images, if it has one.
func (c *Cluster) addDocker(pod *corev1.Pod, cache string) {
	storage := func(name, path string) []corev1.VolumeMount {
		if cache == "" {
			return []corev1.VolumeMount{volume(pod, name, path, emptyDir())}
		}
		// Two engines cannot share a folder. A cluster that is made again under its name finds its own.
		return []corev1.VolumeMount{{Name: cache, MountPath: path, SubPathExpr: name + "/$(POD_NAME)"}}
	}
	var engine corev1.Container
	var clients []string
	switch c.Settings.EnableDocker.Mode {
	case "ALL":
		socket := "unix://" + engineDir + "/docker.sock"
		engine = corev1.Container{
			Name: "dind", Image: dockerImage, Args: []string{"dockerd", "--host=" + socket, "--group=1000"},
			SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			VolumeMounts:    storage("dind-storage", "/var/lib/docker"),
		}
		clients = []string{"/usr/local/bin/docker", "/usr/local/libexec/docker/cli-plugins"}
		setEnv(pod, map[string]string{"DOCKER_HOST": socket})
	case "BUILD":
		socket := "unix://" + engineDir + "/buildkitd.sock"
		engine = corev1.Container{
			Name: "buildkitd", Image: buildKitImage, Args: []string{"--addr", socket, "--oci-worker-no-process-sandbox"},
			SecurityContext: &corev1.SecurityContext{
				RunAsUser: new(int64(1000)), RunAsGroup: new(int64(1000)),
				SeccompProfile:  &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeUnconfined},
				AppArmorProfile: &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeUnconfined},
			},
			VolumeMounts: storage("buildkit-storage", "/home/user/.local/share/buildkit"),
		}
		clients = []string{"/usr/bin/buildctl"}
		setEnv(pod, map[string]string{"BUILDKIT_HOST": socket})
	default:
		return
	}
	shared := mount(pod, "aloft-engine", engineDir, emptyDir())
	for _, client := range clients {
		mainContainer(pod).VolumeMounts = append(mainContainer(pod).VolumeMounts, corev1.VolumeMount{
			Name: shared.Name, MountPath: client, SubPath: "clients" + client,
		})
	}
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{
		Name: engine.Name + "-client", Image: engine.Image, VolumeMounts: []corev1.VolumeMount{shared},
		Command: script(`for from; do to=`+engineDir+`/clients$from; mkdir -p "${to%/*}" && cp -R "$from" "$to" || exit; done`, clients...),
	})
	engine.VolumeMounts = append(engine.VolumeMounts, shared)
	engine.Env = []corev1.EnvVar{
		{Name: "POD_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
	}
	addSidecar(pod, engine)
}
