package manifest_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

func TestCustomMetadataIsOnEveryObjectOfTheFUSEHelper(t *testing.T) {
	helper := manifest.FUSEHelper{Arch: "amd64"}
	helper.Settings.CustomMetadata = fragments(`{"labels":{"team":"red"},"annotations":{"billing":"42"}}`)
	parts := helper.Parts([]byte("agent"))
	set := helper.DaemonSet(parts)
	role, binding := helper.Notice()
	for _, object := range []metav1.Object{helper.Namespace(), parts[0], set, &set.Spec.Template, role, binding} {
		if object.GetLabels()["team"] != "red" || object.GetAnnotations()["billing"] != "42" {
			t.Errorf("the %T has %v and %v", object, object.GetLabels(), object.GetAnnotations())
		}
	}
	if selector := set.Spec.Selector.MatchLabels; len(selector) != 1 {
		t.Errorf("the selector, which can never change, is %v", selector)
	}
}
