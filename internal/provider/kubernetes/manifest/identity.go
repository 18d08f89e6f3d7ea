package manifest

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
)

// LocalCredentials is the remote_identity that gives the pods the user's own kubeconfig.
const LocalCredentials = "LOCAL_CREDENTIALS"

// NamedAccount is the account that the user has chosen for the pods, or is empty.
func NamedAccount(settings kubesettings.Context) string {
	pod, _ := PodConfig(settings) // Check has refused any that is not valid
	switch settings.RemoteIdentity {
	case "SERVICE_ACCOUNT", "NO_UPLOAD", LocalCredentials:
		return pod.Spec.ServiceAccountName
	}
	return cmp.Or(pod.Spec.ServiceAccountName, settings.RemoteIdentity)
}

// OwnAccount is an account for this cluster alone. It has no rights until autodown is set.
func (c *Cluster) OwnAccount() *corev1.ServiceAccount {
	return &corev1.ServiceAccount{ObjectMeta: c.meta(c.Ref.CloudName)}
}

// AutodownRights lets an account read and delete the anchor, and nothing else.
func (c *Cluster) AutodownRights(account string) (*rbacv1.Role, *rbacv1.RoleBinding) {
	name := c.Ref.CloudName
	role := &rbacv1.Role{ObjectMeta: c.meta(name), Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{name}, Verbs: []string{"get", "delete"}},
	}}
	return role, &rbacv1.RoleBinding{
		ObjectMeta: c.meta(name), RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: account, Namespace: c.Ref.Scope}},
	}
}

// SecretNames lists the Secrets that a cluster may have.
func SecretNames(ref provider.Ref) []string {
	return []string{pullSecretName(ref), kubeconfigName(ref)}
}

func pullSecretName(ref provider.Ref) string { return ref.CloudName + "-registry" }
func kubeconfigName(ref provider.Ref) string { return ref.CloudName + "-kubeconfig" }

// PullSecret holds the login to the image's registry.
func (c *Cluster) PullSecret() *corev1.Secret {
	type login struct {
		Auth string `json:"auth"`
	}
	server := cmp.Or(strings.TrimSuffix(c.Login.Server, "/"), "docker.io")
	auth := base64.StdEncoding.EncodeToString([]byte(c.Login.Username + ":" + string(c.Login.Password)))
	file, _ := json.Marshal(map[string]map[string]login{"auths": {server: {auth}}}) // strings always encode
	return &corev1.Secret{
		ObjectMeta: c.meta(pullSecretName(c.Ref)), Type: corev1.SecretTypeDockerConfigJson,
		Data: map[string][]byte{corev1.DockerConfigJsonKey: file},
	}
}

// KubeconfigSecret holds the user's credentials, for LocalCredentials.
func (c *Cluster) KubeconfigSecret(kubeconfig []byte) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: c.meta(kubeconfigName(c.Ref)), Data: map[string][]byte{"config": kubeconfig}}
}

func (c *Cluster) addCredentials(pod *corev1.Pod) {
	if c.Login.HasPassword() {
		pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: pullSecretName(c.Ref)}}
	}
	if c.Settings.RemoteIdentity == LocalCredentials {
		const dir = "/var/run/secrets/aloft.run/kube"
		mount(pod, "aloft-kubeconfig", dir, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: kubeconfigName(c.Ref)}})
		setEnv(pod, map[string]string{"KUBECONFIG": dir + "/config"})
	}
}

// AutodownSet is the reason of an AutodownNote that was not cancelled.
const AutodownSet = "AutodownSet"

// AutodownNoteName is fixed, so that the note is found without a search.
func AutodownNoteName(ref provider.Ref) string { return ref.CloudName + ".autodown" }

const autodownMessage = "autodown after %d idle minute(s)"

// AutodownEarliest is the first moment at which the autodown of a note could fire.
func AutodownEarliest(note *corev1.Event) time.Time {
	var minutes int
	_, _ = fmt.Sscanf(note.Message, autodownMessage, &minutes) // aloft wrote it
	return note.LastTimestamp.Add(time.Duration(minutes) * time.Minute)
}

// AutodownNote says whether autodown is set. As an event it outlasts the cluster, and then goes by itself.
func AutodownNote(ref provider.Ref, head *corev1.Pod, idleMinutes int) *corev1.Event {
	now := metav1.Now()
	note := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: AutodownNoteName(ref), Labels: map[string]string{LabelCluster: ref.CloudName}},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: head.Namespace, Name: head.Name, UID: head.UID},
		Type:           corev1.EventTypeNormal, Reason: AutodownSet, Message: fmt.Sprintf(autodownMessage, idleMinutes),
		Source: corev1.EventSource{Component: "aloft"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if idleMinutes < 0 {
		note.Reason, note.Message = "AutodownCancelled", "autodown was cancelled"
	}
	return note
}
