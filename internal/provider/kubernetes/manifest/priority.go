package manifest

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/task"
)

const labelWorkloadPriority = "kueue.x-k8s.io/priority-class"

// addPriority gives the task's class to whichever decides who runs first: Kueue if there is a queue, and otherwise the scheduler.
func (c *Cluster) addPriority(pod *corev1.Pod) {
	switch class := c.Request.Resources.PriorityClass; {
	case class == "":
	case c.Settings.Queue != "":
		pod.Labels[labelWorkloadPriority] = class
	default:
		pod.Spec.PriorityClassName = class
	}
}

// checkPriority refuses a class that Kubernetes could not have, or that a configured pod and its labels contradict.
func checkPriority(settings kubesettings.Context, class string, configured corev1.PodSpec, labels map[string]string) error {
	if class == "" {
		return nil
	}
	problems := validation.IsDNS1123Subdomain(class)
	rival, where := configured.PriorityClassName, "kubernetes.pod_config.spec.priorityClassName"
	if settings.Queue != "" {
		problems = slices.Concat(problems, validation.IsValidLabelValue(class))
		rival, where = labels[labelWorkloadPriority], "the label "+labelWorkloadPriority
	}
	switch {
	case len(problems) > 0:
		return fmt.Errorf("%s is not the name of a Kubernetes class: %s", task.SettingPriorityClass, problems[0])
	case rival != "" && rival != class:
		return fmt.Errorf("%s is %s and %s is %s; remove one of them", task.SettingPriorityClass, class, where, rival)
	}
	return nil
}
