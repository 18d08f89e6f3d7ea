package diagnose

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

var (
	passingPullError = regexp.MustCompile(
		`(?i)timeout|deadline exceeded|connection reset|unexpected EOF|QPS exceeded|too ?many ?requests|50[0234] [A-Z]`)
	deniedPull = regexp.MustCompile(`(?i)denied|authoriz|authentica|forbidden|no basic auth`)
	// pullChatter is what repeats the image's name, or differs with each attempt.
	pullChatter = regexp.MustCompile(
		`(?i)(back-off pulling image|failed to (pull( and unpack)? image|resolve reference)) "[^"]*": |ErrImagePull: |\S+:\d+->`)
	absentSource = regexp.MustCompile(`(secret|configmap) "[^"]*" not found|hostPath type check failed|references non-existent`)
	// noShell is in runc's words, and in crun's.
	noShell = regexp.MustCompile(`exec: \\?"sh\\?": executable file not found|executable file .sh. not found`)
)

// containers gives the verdict on a pod in which some container is not running.
func containers(pod *corev1.Pod, main string, events Events) (Verdict, bool) {
	isUp := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.Name == main && s.State.Running != nil
	})
	if !isUp {
		for i, status := range pod.Status.InitContainerStatuses {
			isSidecar := slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
				return c.Name == status.Name && c.RestartPolicy != nil
			})
			if isSidecar && pod.Status.Phase != corev1.PodPending {
				continue // it was ended along with the main container
			}
			if verdict, stuck := container("its init container "+status.Name, status, events); stuck {
				return verdict, true
			}
			if status.State.Running != nil && !isSidecar {
				reason := fmt.Sprintf("running init container %s (%d/%d)", status.Name, i+1, len(pod.Spec.InitContainers))
				return Verdict{Stage: Starting, Reason: reason, Patience: PatienceForWork}, true
			}
		}
	}
	var waiting Verdict
	for _, status := range pod.Status.ContainerStatuses {
		what := "its container"
		if status.Name != main {
			if isUp && (status.State.Terminated != nil || status.RestartCount > 0) {
				continue // jobs run on without it
			}
			what += " " + status.Name
		} else if ended := status.State.Terminated; ended != nil && ended.ExitCode == 0 {
			return dead("its container was told to stop"), true
		}
		if verdict, stuck := container(what, status, events); stuck && verdict.Stage == Dead {
			return verdict, true
		} else if stuck {
			waiting = verdict
		}
	}
	return waiting, waiting.Stage == Starting
}

// running is the verdict on a pod whose main container runs, whatever has become of the others.
func running(pod *corev1.Pod) Verdict {
	for _, status := range pod.Status.ContainerStatuses {
		if failed, stuck := container("its container "+status.Name, status, nil); stuck && failed.Stage == Dead {
			return Verdict{Stage: Running, Warning: failed.Reason, Crashed: true}
		}
	}
	if ready := condition(pod, corev1.PodReady); ready.Status == corev1.ConditionFalse {
		return Verdict{Stage: Running, Warning: "Kubernetes counts it as not ready" + detail(ready.Message)}
	}
	return Verdict{Stage: Running}
}

func container(what string, status corev1.ContainerStatus, events Events) (verdict Verdict, stuck bool) {
	if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
		return dead("%s", exited(what, ended)), true
	}
	waiting := status.State.Waiting
	if waiting == nil {
		return Verdict{}, false
	}
	switch waiting.Reason {
	case "", "ContainerCreating", "PodInitializing":
		return starting(events), true
	case "ErrImagePull", "ImagePullBackOff":
		return pulling(status, events), true
	case "CrashLoopBackOff":
		if last := status.LastTerminationState.Terminated; last != nil {
			return dead("%s, again and again", exited(what, last)), true
		}
	case "CreateContainerConfigError":
		if strings.Contains(waiting.Message, "runAsNonRoot") {
			return dead("the image %s runs as root or as a named user, and this pod may not; use an image with a numeric USER, "+
				"or set kubernetes.pod_config.spec.securityContext.runAsUser", status.Image), true
		}
		if strings.Contains(waiting.Message, "failed to sync") { // the kubelet's own cache
			return starting(events), true
		}
	}
	return dead("%s cannot start: %s%s", what, waiting.Reason, detail(waiting.Message)), true
}

func exited(what string, ended *corev1.ContainerStateTerminated) string {
	switch {
	case ended.Reason == "OOMKilled":
		return what + " ran out of memory and was killed (OOMKilled); ask for more with --memory"
	case noShell.MatchString(ended.Message):
		return "its image has no sh, which is all that aloft needs of one; use another image, such as its :debug variant"
	case ended.Reason == "StartError":
		return what + " could not start" + detail(ended.Message)
	case ended.Reason == "Unknown", ended.Reason == "ContainerStatusUnknown":
		return what + " was lost, as happens when its node restarts"
	case strings.TrimSpace(ended.Message) == "":
		return fmt.Sprintf("%s exited with code %d", what, ended.ExitCode)
	}
	lines := strings.Split(strings.TrimSpace(ended.Message), "\n")
	return fmt.Sprintf("%s exited with code %d; its last output: %s", what, ended.ExitCode, strings.Join(lines[max(0, len(lines)-5):], " | "))
}

func pulling(status corev1.ContainerStatus, events Events) Verdict {
	message := status.State.Waiting.Message
	// Older kubelets say only that they are backing off, and leave the cause to an event.
	if status.State.Waiting.Reason == "ImagePullBackOff" && !strings.Contains(message, "ErrImagePull") {
		failure := events.last(func(e *corev1.Event) bool { return strings.HasPrefix(e.Message, "Failed to pull image") })
		if failure == nil {
			return Verdict{Stage: Starting, Reason: "the image " + status.Image + " could not be pulled", Patience: patienceForAbsence}
		}
		message = failure.Message
	}
	message = pullChatter.ReplaceAllString(message, "")
	if passingPullError.MatchString(message) {
		return Verdict{
			Stage: Starting, Reason: "pulling the image " + status.Image + " failed, and is being retried" + detail(message),
			Patience: patienceForRegistry,
		}
	}
	return dead("the image %s could not be pulled%s; %s", status.Image, detail(message), pullAdvice(message))
}

func pullAdvice(message string) string {
	switch {
	case strings.Contains(message, "dial tcp"):
		return "the node cannot reach that registry"
	case deniedPull.MatchString(message): // registries answer so for a repository that does not exist, too
		return "if its name is right, it needs a login: set SKYPILOT_DOCKER_USERNAME, SKYPILOT_DOCKER_PASSWORD and " +
			"SKYPILOT_DOCKER_SERVER, or imagePullSecrets in pod_config"
	case strings.Contains(message, "x509"):
		return "the node does not trust that registry's certificate"
	case strings.Contains(message, "no match for platform"):
		return "it is not built for the node's kind of CPU"
	case strings.Contains(message, "no space left"):
		return "the node's disk is full"
	}
	return "check its name and tag"
}

// starting explains a pod whose containers are being made. A warning counts only until something has happened since.
func starting(events Events) Verdict {
	newest := events.last(func(e *corev1.Event) bool {
		return e.Type == corev1.EventTypeWarning && e.Reason != "FailedScheduling" && e.Reason != "Failed" || // the status tells those better
			slices.Contains([]string{"Pulling", "Pulled", "Started"}, e.Reason)
	})
	switch {
	case newest == nil, newest.Reason == "Pulled", newest.Reason == "Started":
		// Without events a pull cannot be told from anything else.
		return Verdict{Stage: Starting, Reason: "creating the container", Patience: PatienceForWork}
	case newest.Reason == "Pulling":
		return Verdict{Stage: Starting, Reason: "pulling" + strings.TrimPrefix(newest.Message, "Pulling"), Patience: PatienceForWork}
	case newest.Reason == "FailedMount" && absentSource.MatchString(newest.Message):
		return Verdict{
			Stage: Starting, Reason: "a volume cannot be mounted" + detail(newest.Message) + "; create it, or mend pod_config",
			Patience: patienceForAbsence,
		}
	}
	return Verdict{Stage: Starting, Reason: newest.Reason + detail(newest.Message), Patience: patienceForTrouble}
}
