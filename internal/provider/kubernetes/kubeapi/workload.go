package kubeapi

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Workload is as much of Kueue's Workload as says why it waits.
type Workload struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// DeepCopyObject implements runtime.Object.
func (w *Workload) DeepCopyObject() runtime.Object {
	clone := *w
	clone.ObjectMeta, clone.Status.Conditions = *w.DeepCopy(), slices.Clone(w.Status.Conditions)
	return &clone
}

type workloadList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Workload `json:"items"`
}

func (l *workloadList) DeepCopyObject() runtime.Object {
	clone := &workloadList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		clone.Items = append(clone.Items, *l.Items[i].DeepCopyObject().(*Workload))
	}
	return clone
}

func kueueVersions() []schema.GroupVersion {
	return []schema.GroupVersion{{Group: "kueue.x-k8s.io", Version: "v1beta2"}, {Group: "kueue.x-k8s.io", Version: "v1beta1"}}
}

func addWorkloads(scheme *runtime.Scheme) error {
	for _, version := range kueueVersions() {
		scheme.AddKnownTypeWithName(version.WithKind("Workload"), &Workload{})
		scheme.AddKnownTypeWithName(version.WithKind("WorkloadList"), &workloadList{})
		metav1.AddToGroupVersion(scheme, version)
	}
	return nil
}

// Workloads is Kueue's Workloads, in the newest version that the cluster
// serves. The error is a NotFound if Kueue is not installed.
func (c *Client) Workloads(ctx context.Context) (workloads Resource[*Workload], err error) {
	for _, version := range kueueVersions() {
		// Unlike the Workloads themselves, every user may ask whether their group is served.
		err = c.retry(ctx, "looking for Kueue", readTimeout, func(ctx context.Context) error {
			return c.request("GET", version).Do(ctx).Error()
		})
		if !apierrors.IsNotFound(err) {
			return Of[*Workload](c, version, "workloads"), err
		}
	}
	return workloads, err
}

// HasWorkloadPriorityClass reports whether Kueue is installed, and has a class of that name.
func (c *Client) HasWorkloadPriorityClass(ctx context.Context, name string) (bool, error) {
	for _, version := range kueueVersions() {
		err := c.retry(ctx, "looking for the WorkloadPriorityClass "+name, readTimeout, func(ctx context.Context) error {
			return c.request("GET", version).Resource("workloadpriorityclasses").Name(name).Do(ctx).Error()
		})
		if !apierrors.IsNotFound(err) {
			return err == nil, err
		}
	}
	return false, nil
}
