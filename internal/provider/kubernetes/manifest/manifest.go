// Package manifest builds the objects of a cluster. It uses no network.
package manifest

import (
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/wire"
)

// aloft finds its objects by labels of its own, and so never touches SkyPilot's.
const (
	LabelCluster = "aloft.run/cluster"
	LabelOwner   = "aloft.run/owner"
	LabelIndex   = "aloft.run/index"

	AnnotationOwnerID     = "aloft.run/owner-id"
	AnnotationOwnerName   = "aloft.run/owner-name"
	AnnotationAccelerator = "aloft.run/accelerator"
	AnnotationNodes       = "aloft.run/nodes"
	AnnotationPorts       = "aloft.run/ports"
	// AnnotationDevices lists the GPUs of a pod that also sees others.
	AnnotationDevices = "aloft.run/devices"
	// AnnotationLaunch is the Ref.Launch that made an anchor.
	AnnotationLaunch = "aloft.run/launch"
)

// They also carry SkyPilot's labels, which administrators' policies and dashboards know.
// The exception is ray-cluster-name, by which SkyPilot finds the pods to reuse or delete.
const (
	SkyPilotParent = "parent=skypilot"
	// SkyPilotCluster is the cloud name as a label, and the user's name as an annotation.
	SkyPilotCluster = "skypilot-cluster-name"
	SkyPilotUser    = "skypilot-user"
)

// RecordKey is where the anchor keeps provider.Spec.Record.
const RecordKey = "record"

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

// Cluster is all that decides what a cluster's objects look like.
type Cluster struct {
	provider.Spec
	Settings  kubesettings.Context
	Placement fleet.Placement
	// AnchorUID is the owner of every other object.
	AnchorUID types.UID
	// Account is what the pods run as. If it is empty they get no token.
	Account string
	// AgentWait is how many seconds a pod waits for its agent before it gives up.
	AgentWait int
	// Sibling is a pod of the cluster that is already there, if any is. New pods get its image.
	Sibling *corev1.Pod
	// Autopilot means that the cluster is known to be GKE Autopilot.
	Autopilot bool
	// OwnLogin has a controller act as its account, and keep the user's kubeconfig only to pass it on.
	OwnLogin bool
}

// Selector picks the objects of a cluster.
func Selector(ref provider.Ref) string { return LabelCluster + "=" + ref.CloudName }

// PodName is the name of a cluster's pod, and of the Service that gives it a DNS name.
func PodName(ref provider.Ref, index int) string { return ref.CloudName + "-" + wire.NodeName(index) }

// Index is a pod's place in its cluster.
func Index(pod *corev1.Pod) int {
	index, _ := strconv.Atoi(pod.Labels[LabelIndex]) // aloft wrote it
	return index
}

// DNSName is where the other pods find a pod, whatever its address.
func (c *Cluster) DNSName(index int) string {
	return PodName(c.Ref, index) + "." + c.Ref.Scope + ".svc." + cmp.Or(c.Settings.ClusterDomain, "cluster.local")
}

// LabelValue is the nearest to a text that a label can hold.
func LabelValue(text string) string {
	text = notInLabel.ReplaceAllString(text, "-")
	return strings.Trim(text[:min(len(text), 63)], "-_.")
}

// Anchor is the object that owns all the others, and that says what the cluster should be.
func (c *Cluster) Anchor() *corev1.ConfigMap {
	anchor := &corev1.ConfigMap{ObjectMeta: c.meta(c.Ref.CloudName), BinaryData: map[string][]byte{RecordKey: c.Record}}
	anchor.OwnerReferences = nil
	anchor.Annotations[AnnotationNodes] = strconv.Itoa(c.Request.NumNodes)
	if c.Ref.Launch != "" {
		anchor.Annotations[AnnotationLaunch] = c.Ref.Launch
	}
	if c.IsDurable() {
		anchor.Annotations[AnnotationDurable] = "true"
	}
	if ports := c.Ports(); len(ports.Ranges) > 0 {
		text, _ := json.Marshal(ports) // plain structs always encode
		anchor.Annotations[AnnotationPorts] = string(text)
	}
	return anchor
}

// meta is the metadata of any object: custom_metadata, under what aloft needs.
func (c *Cluster) meta(name string) metav1.ObjectMeta {
	meta, _ := customMetadata(c.Settings) // Check has refused any that is not valid
	c.claim(&meta, name)
	return meta
}

// claim sets the metadata that no configuration may change.
func (c *Cluster) claim(meta *metav1.ObjectMeta, name string) {
	meta.Name, meta.Namespace = name, c.Ref.Scope
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: c.Ref.CloudName, UID: c.AnchorUID}}
	meta.Labels = with(meta.Labels, map[string]string{
		LabelCluster: c.Ref.CloudName, LabelOwner: LabelValue(c.Ref.OwnerID),
		"parent": "skypilot", SkyPilotCluster: c.Ref.CloudName, "skypilot-cluster": c.Ref.CloudName,
		SkyPilotUser: LabelValue(c.Ref.OwnerName),
	})
	meta.Annotations = with(meta.Annotations, map[string]string{
		SkyPilotCluster: c.Ref.Name, AnnotationOwnerID: c.Ref.OwnerID, AnnotationOwnerName: c.Ref.OwnerName,
	})
}

// with returns a new map in which the second's values win.
func with(base, more map[string]string) map[string]string {
	merged := make(map[string]string, len(base)+len(more))
	maps.Copy(merged, base)
	maps.Copy(merged, more)
	return merged
}
