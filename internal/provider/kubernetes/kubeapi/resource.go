package kubeapi

import (
	"context"
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// pageSize bounds the memory that a list takes, here and in the server.
const pageSize = "500"

// Object is a pointer to any Kubernetes object.
type Object interface {
	comparable
	runtime.Object
	metav1.Object
}

// Resource is the objects of one kind in one namespace, or in all. Its calls
// are bounded in time, and repeated after a passing failure.
type Resource[T Object] struct {
	client    *Client
	group     schema.GroupVersion
	plural    string
	namespace string
}

// Filter picks objects, with a label selector and a field selector.
type Filter struct{ Labels, Fields string }

// Pods is the pods of the client's namespace.
func (c *Client) Pods() Resource[*corev1.Pod] { return core[*corev1.Pod](c, "pods") }

// Nodes is the cluster's nodes.
func (c *Client) Nodes() Resource[*corev1.Node] { return core[*corev1.Node](c, "nodes").In("") }

// Events is the events of the client's namespace.
func (c *Client) Events() Resource[*corev1.Event] { return core[*corev1.Event](c, "events") }

// Services is the Services of the client's namespace.
func (c *Client) Services() Resource[*corev1.Service] { return core[*corev1.Service](c, "services") }

// Secrets is the Secrets of the client's namespace.
func (c *Client) Secrets() Resource[*corev1.Secret] { return core[*corev1.Secret](c, "secrets") }

// ConfigMaps is the ConfigMaps of the client's namespace.
func (c *Client) ConfigMaps() Resource[*corev1.ConfigMap] {
	return core[*corev1.ConfigMap](c, "configmaps")
}

// Claims is the PersistentVolumeClaims of the client's namespace.
func (c *Client) Claims() Resource[*corev1.PersistentVolumeClaim] {
	return core[*corev1.PersistentVolumeClaim](c, "persistentvolumeclaims")
}

// Accounts is the ServiceAccounts of the client's namespace.
func (c *Client) Accounts() Resource[*corev1.ServiceAccount] {
	return core[*corev1.ServiceAccount](c, "serviceaccounts")
}

// Roles is the Roles of the client's namespace.
func (c *Client) Roles() Resource[*rbacv1.Role] {
	return Of[*rbacv1.Role](c, rbacv1.SchemeGroupVersion, "roles")
}

// RoleBindings is the RoleBindings of the client's namespace.
func (c *Client) RoleBindings() Resource[*rbacv1.RoleBinding] {
	return Of[*rbacv1.RoleBinding](c, rbacv1.SchemeGroupVersion, "rolebindings")
}

// Ingresses is the Ingresses of the client's namespace.
func (c *Client) Ingresses() Resource[*networkingv1.Ingress] {
	return Of[*networkingv1.Ingress](c, networkingv1.SchemeGroupVersion, "ingresses")
}

// IngressClasses is the cluster's IngressClasses.
func (c *Client) IngressClasses() Resource[*networkingv1.IngressClass] {
	return Of[*networkingv1.IngressClass](c, networkingv1.SchemeGroupVersion, "ingressclasses").In("")
}

// RuntimeClasses is the cluster's RuntimeClasses.
func (c *Client) RuntimeClasses() Resource[*nodev1.RuntimeClass] {
	return Of[*nodev1.RuntimeClass](c, nodev1.SchemeGroupVersion, "runtimeclasses").In("")
}

// Namespaces is the cluster's namespaces.
func (c *Client) Namespaces() Resource[*corev1.Namespace] {
	return core[*corev1.Namespace](c, "namespaces").In("")
}

// DaemonSets is the DaemonSets of the client's namespace.
func (c *Client) DaemonSets() Resource[*appsv1.DaemonSet] {
	return Of[*appsv1.DaemonSet](c, appsv1.SchemeGroupVersion, "daemonsets")
}

// Deployments is the Deployments of the client's namespace.
func (c *Client) Deployments() Resource[*appsv1.Deployment] {
	return Of[*appsv1.Deployment](c, appsv1.SchemeGroupVersion, "deployments")
}

// StorageClasses is the cluster's StorageClasses.
func (c *Client) StorageClasses() Resource[*storagev1.StorageClass] {
	return Of[*storagev1.StorageClass](c, storagev1.SchemeGroupVersion, "storageclasses").In("")
}

// ResourceSlices is the devices that DRA drivers have published.
func (c *Client) ResourceSlices() Resource[*resourcev1.ResourceSlice] {
	return Of[*resourcev1.ResourceSlice](c, resourcev1.SchemeGroupVersion, "resourceslices").In("")
}

// ResourceClaims is the ResourceClaims of the client's namespace.
func (c *Client) ResourceClaims() Resource[*resourcev1.ResourceClaim] {
	return Of[*resourcev1.ResourceClaim](c, resourcev1.SchemeGroupVersion, "resourceclaims")
}

// ResourceClaimTemplates is the ResourceClaimTemplates of the client's namespace.
func (c *Client) ResourceClaimTemplates() Resource[*resourcev1.ResourceClaimTemplate] {
	return Of[*resourcev1.ResourceClaimTemplate](c, resourcev1.SchemeGroupVersion, "resourceclaimtemplates")
}

// Of is any resource of a group that the client knows, in the client's namespace.
func Of[T Object](c *Client, group schema.GroupVersion, plural string) Resource[T] {
	return Resource[T]{c, group, plural, c.Namespace}
}

func core[T Object](c *Client, plural string) Resource[T] {
	return Of[T](c, corev1.SchemeGroupVersion, plural)
}

// In is the same resource in another namespace, or for "" in all.
func (r Resource[T]) In(namespace string) Resource[T] {
	r.namespace = namespace
	return r
}

func (r Resource[T]) request(verb string) *rest.Request {
	return r.client.request(verb, r.group).NamespaceIfScoped(r.namespace, r.namespace != "").Resource(r.plural)
}

func (f Filter) on(req *rest.Request) *rest.Request {
	if f.Labels != "" {
		req.Param("labelSelector", f.Labels)
	}
	if f.Fields != "" {
		req.Param("fieldSelector", f.Fields)
	}
	return req
}

func decode[T any](result rest.Result) (object T, err error) {
	if err := result.Error(); err != nil {
		return object, err
	}
	decoded, err := result.Get()
	object, ok := decoded.(T)
	if err == nil && !ok {
		err = apierrors.NewServiceUnavailable("the answer is not the object that was asked for")
	}
	return object, err
}

// Get returns an object, or nil if there is none of that name.
func (r Resource[T]) Get(ctx context.Context, name string) (object T, err error) {
	err = r.client.retry(ctx, "reading "+r.plural+"/"+name, readTimeout, func(ctx context.Context) (err error) {
		object, err = decode[T](r.request("GET").Name(name).Do(ctx))
		return ignoreAbsent(err)
	})
	return object, err
}

// ignoreAbsent accepts only the API server's own word, and not a 404 from a proxy before it.
func ignoreAbsent(err error) error {
	if apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) {
		return nil
	}
	return err
}

// Probe checks that the objects can be listed.
func (r Resource[T]) Probe(ctx context.Context) error {
	return r.client.retry(ctx, "listing "+r.plural, readTimeout, func(ctx context.Context) error {
		return r.request("GET").Param("limit", "1").Do(ctx).Error()
	})
}

// List returns all the objects that pass a filter.
func (r Resource[T]) List(ctx context.Context, filter Filter) (objects []T, err error) {
	err = r.Each(ctx, filter, func(object T) { objects = append(objects, object) })
	return objects, err
}

// Each visits all the objects that pass a filter, holding one page at a time.
func (r Resource[T]) Each(ctx context.Context, filter Filter, visit func(T)) error {
	_, err := r.each(ctx, filter, visit)
	return err
}

func (r Resource[T]) each(ctx context.Context, filter Filter, visit func(T)) (version string, err error) {
	type list interface {
		runtime.Object
		metav1.ListInterface
	}
	for next := ""; ; {
		var page list
		err := r.client.retry(ctx, "listing "+r.plural, writeTimeout, func(ctx context.Context) (err error) {
			req := filter.on(r.request("GET")).Param("limit", pageSize)
			if next != "" {
				req.Param("continue", next)
			}
			page, err = decode[list](req.Do(ctx))
			return err
		})
		if err != nil {
			return "", err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			visit(item.(T))
			return nil
		})
		if next = page.GetContinue(); next == "" || err != nil {
			return page.GetResourceVersion(), err
		}
	}
}

// Create makes an object. If an attempt's answer is lost, the next may find that it exists already.
// A request that has been sent is seen through, so that cleaning up afterwards cannot miss its object.
func (r Resource[T]) Create(ctx context.Context, object T) (created T, err error) {
	body, err := json.Marshal(object)
	if err != nil {
		return created, err
	}
	err = r.client.retry(ctx, "creating "+r.plural+"/"+object.GetName(), writeTimeout, func(ctx context.Context) (err error) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
		defer cancel()
		created, err = decode[T](r.request("POST").SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx))
		return err
	})
	return created, err
}

// DryRunCreate returns an object as it would be made, and makes nothing.
func (r Resource[T]) DryRunCreate(ctx context.Context, object T) (admitted T, err error) {
	body, err := json.Marshal(object)
	if err != nil {
		return admitted, err
	}
	err = r.client.retry(ctx, "trying out "+r.plural+"/"+object.GetName(), writeTimeout, func(ctx context.Context) (err error) {
		req := r.request("POST").Param("dryRun", metav1.DryRunAll).SetHeader("Content-Type", runtime.ContentTypeJSON)
		admitted, err = decode[T](req.Body(body).Do(ctx))
		return err
	})
	return admitted, err
}

// Patch applies the JSON of a value as a merge patch.
func (r Resource[T]) Patch(ctx context.Context, name string, patch any) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return r.client.retry(ctx, "updating "+r.plural+"/"+name, writeTimeout, func(ctx context.Context) error {
		return r.request("PATCH").Name(name).SetHeader("Content-Type", string(types.MergePatchType)).Body(body).Do(ctx).Error()
	})
}

// Delete deletes an object, if there is one.
func (r Resource[T]) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return r.delete(ctx, r.plural+"/"+name, options, func() *rest.Request { return r.request("DELETE").Name(name) })
}

// DeleteAll deletes the objects that pass a filter.
func (r Resource[T]) DeleteAll(ctx context.Context, filter Filter, options metav1.DeleteOptions) error {
	return r.delete(ctx, r.plural, options, func() *rest.Request { return filter.on(r.request("DELETE")) })
}

func (r Resource[T]) delete(ctx context.Context, what string, options metav1.DeleteOptions, start func() *rest.Request) error {
	body, err := json.Marshal(options)
	if err != nil {
		return err
	}
	return r.client.retry(ctx, "deleting "+what, deleteTimeout, func(ctx context.Context) error {
		return ignoreAbsent(start().SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx).Error())
	})
}
