package testenv

import (
	"os"
	"path/filepath"
	"strings"
)

// NewLimitedUser makes a user who is bound only to the Role of the docs, and
// holds the namespace to the restricted level of Pod Security.
func (c *Cluster) NewLimitedUser(image string) *User {
	c.t.Helper()
	c.Kubectl("label", "namespace", c.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	c.Apply(filepath.Join(Root(), "deploy", "kubernetes", "role.yaml"))
	c.Kubectl("create", "serviceaccount", "aloft")
	c.Kubectl("create", "rolebinding", "aloft", "--role=aloft", "--serviceaccount="+c.Namespace+":aloft")

	admin, err := os.ReadFile(c.Kubeconfig)
	if err != nil {
		c.t.Fatal(err)
	}
	u := c.NewUser(image)
	limited := &Cluster{Kubeconfig: u.Write("~/.kube/limited", string(admin)), t: c.t}
	limited.Kubectl("config", "set-credentials", "limited", "--token", strings.TrimSpace(c.Kubectl("create", "token", "aloft")))
	limited.Kubectl("config", "set-context", "--current", "--user", "limited")
	u.Vars["KUBECONFIG"] = limited.Kubeconfig
	return u
}
