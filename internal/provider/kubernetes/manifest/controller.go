package manifest

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	// AnnotationDurable is on the anchor and the pods of a node that a Deployment makes. On the pods it tells that node from earlier ones.
	AnnotationDurable = "aloft.run/durable"

	defaultStateGB = 50
	// lostNodeSeconds is how long such a pod stays on a silent node. Kubernetes would wait five minutes.
	lostNodeSeconds = 30
)

// IsDurable reports whether a Deployment makes the cluster's one pod.
func (c *Cluster) IsDurable() bool {
	return c.Request.Controller != nil && c.Request.Controller.Durable
}

// LaunchRightsName names the Role of a controller, and its binding.
func LaunchRightsName(ref provider.Ref) string { return ref.CloudName + ".launch" }

// LaunchRights gives an account the Role of deploy/kubernetes/role.yaml.
func (c *Cluster) LaunchRights(account string) (*rbacv1.Role, *rbacv1.RoleBinding) {
	rule := func(group, resources, verbs string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs)}
	}
	role, binding := c.AutodownRights(account)
	role.Name = LaunchRightsName(c.Ref)
	binding.Name, binding.RoleRef.Name = role.Name, role.Name
	role.Rules = []rbacv1.PolicyRule{
		rule("", "pods services", "get list watch create patch delete deletecollection"),
		rule("", "pods/exec", "get create"),
		rule("", "configmaps", "get list watch create patch delete"),
		rule("", "persistentvolumeclaims", "get list watch create delete"),
		rule("", "events", "get list watch create patch"),
		rule("", "serviceaccounts", "get create patch delete"),
		rule(rbacv1.GroupName, "roles rolebindings", "get create patch delete"),
	}
	return role, binding
}

// SecretRights is what a controller also needs to give its pods a kubeconfig.
func SecretRights() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get", "create", "patch", "delete"}}
}

// StateClaim holds the agent's folder of a durable node.
func (c *Cluster) StateClaim() *corev1.PersistentVolumeClaim {
	spec := task.VolumeSpec{
		AccessMode: task.ReadWriteOnce, SizeGB: cmp.Or(c.Request.Resources.DiskGB, defaultStateGB), StorageClass: c.Settings.DurableStorageClass,
	}
	return claimOf(spec, c.meta(c.Ref.CloudName+"--state"))
}

// addController tells a controller its pod's limit, and moves a durable one's folder to its claim.
func (c *Cluster) addController(pod *corev1.Pod) {
	if c.Request.Controller == nil {
		return
	}
	mainContainer(pod).Env = append(mainContainer(pod).Env, corev1.EnvVar{
		Name: provider.MemoryLimitVar, ValueFrom: &corev1.EnvVarSource{
			ResourceFieldRef: &corev1.ResourceFieldSelector{Resource: "limits.memory"},
		},
	})
	if c.Placement.OnlyDRA {
		setEnv(pod, map[string]string{fleet.CustomResourceVar: string(fleet.ClassGPU)})
	}
	if c.OwnLogin {
		setEnv(pod, map[string]string{kubeapi.OwnLoginVar: "true"})
	}
	if !c.IsDurable() {
		return
	}
	// Where the storage ignores fsGroup, the launch opens the claim to the image's user once the pod runs.
	mainContainer(pod).Command[2] = "until [ -w " + AgentDir + " ]; do sleep 1; done\n" + mainContainer(pod).Command[2]
	pod.Annotations[AnnotationDurable] = string(c.AnchorUID)
	own := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == agentVolume })
	pod.Spec.Volumes[own].VolumeSource = corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: c.StateClaim().Name},
	}
	pod.Spec.SecurityContext = claimAccess()
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
			Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(lostNodeSeconds)),
		})
	}
}

// Deployment keeps one pod like the given one, and ends the old before it starts a new.
func (c *Cluster) Deployment(pod *corev1.Pod) *appsv1.Deployment {
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: *pod.Spec.DeepCopy(),
	}
	template.Spec.RestartPolicy = corev1.RestartPolicyAlways
	return &appsv1.Deployment{ObjectMeta: c.meta(c.Ref.CloudName), Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(1)), Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{LabelCluster: c.Ref.CloudName}}, Template: template,
	}}
}
