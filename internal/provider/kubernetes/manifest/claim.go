package manifest

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
)

const gpuClaim = "aloft-gpus"

// GPUClaimTemplate is that from which Kubernetes makes each pod a ResourceClaim for its GPUs.
func (c *Cluster) GPUClaimTemplate() *resourcev1.ResourceClaimTemplate {
	const attributes = `device.attributes["` + fleet.DriverNVIDIA + `"]`
	filter := c.Placement.Claim
	products := make([]string, len(filter.Products))
	for i, product := range filter.Products {
		products[i] = strconv.Quote(product)
	}
	expression := fmt.Sprintf(`%s.productName.replace(" ", "-") in [%s]`, attributes, strings.Join(products, ", "))
	if filter.Profile != "" {
		expression += fmt.Sprintf(` && %s.profile == %q`, attributes, filter.Profile)
	}
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: c.meta(c.gpuTemplateName())}
	template.Spec.Labels, template.Spec.Annotations = template.Labels, template.Annotations
	template.Spec.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "gpus", Exactly: &resourcev1.ExactDeviceRequest{
		DeviceClassName: string(c.Placement.Resource),
		AllocationMode:  resourcev1.DeviceAllocationModeExactCount, Count: int64(c.Offer.Accelerator.Count),
		Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}},
	}}}
	return template
}

// gpuTemplateName differs from that of any earlier cluster of the same name, since a template cannot be changed.
func (c *Cluster) gpuTemplateName() string {
	return fmt.Sprintf("%s-gpus-%.4x", c.Ref.CloudName, sha256.Sum256([]byte(c.AnchorUID)))
}

func (c *Cluster) claimGPUs(pod *corev1.Pod) {
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: gpuClaim, ResourceClaimTemplateName: new(c.gpuTemplateName())}}
	mainContainer(pod).Resources.Claims = []corev1.ResourceClaim{{Name: gpuClaim}}
	// The DRA driver adds the devices. NVIDIA's runtime must not add the node's others, as its images ask it to.
	setEnv(pod, map[string]string{"NVIDIA_VISIBLE_DEVICES": "void"})
}

// ClaimRights is what a controller also needs where GPUs are claimed.
func ClaimRights() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		APIGroups: []string{resourcev1.GroupName}, Resources: []string{"resourceclaimtemplates"},
		Verbs: []string{"create", "deletecollection"},
	}
}
