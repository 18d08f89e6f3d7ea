package manifest

import (
	"os"
	"reflect"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func TestAControllerHasTheDocumentedRole(t *testing.T) {
	var documented rbacv1.Role
	text, err := os.ReadFile("../../../../deploy/kubernetes/role.yaml")
	if err == nil {
		err = yaml.Unmarshal(text, &documented)
	}
	if err != nil {
		t.Fatal(err)
	}
	if role, _ := new(Cluster).LaunchRights("account"); !reflect.DeepEqual(role.Rules, documented.Rules) {
		t.Errorf("got %v\nwant %v", role.Rules, documented.Rules)
	}
}
