// Package kubeapi is a small, typed client for the few kinds of object that
// aloft uses. It spares the start-up cost of client-go's full clientset.
package kubeapi

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/outbound"
)

// AccountDir is where Kubernetes mounts the credentials of a pod's account.
const AccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// InClusterNameVar renames the context that stands for the cluster in which aloft itself runs.
const InClusterNameVar = "SKYPILOT_IN_CLUSTER_CONTEXT_NAME"

// OwnLoginVar has aloft log in to that cluster as its pod's account, even if the kubeconfig has a context of that name.
const OwnLoginVar = "ALOFT_KUBERNETES_OWN_LOGIN"

// launchKubeconfigVar lists the files with which a cluster was launched. Its SSH entry sets that.
const launchKubeconfigVar = "ALOFT_LAUNCH_KUBECONFIG"

// Contexts is the clusters that a user has credentials for.
type Contexts struct {
	vars environ.Vars
	file *clientcmdapi.Config
	// inCluster is empty outside a pod.
	inCluster string
}

func kubeconfigFiles(vars environ.Vars) []string {
	atLaunch := filepath.SplitList(vars[launchKubeconfigVar])
	if list := vars["KUBECONFIG"]; list != "" {
		return append(filepath.SplitList(list), atLaunch...)
	}
	return append(atLaunch, filepath.Join(vars.Home(), ".kube", "config"))
}

// KubeconfigVars leads to the same kubeconfig from any folder and any environment. It leaves KUBECONFIG
// itself alone, as some tools give each shell a file of its own and delete it afterwards.
func KubeconfigVars(vars environ.Vars) environ.Vars {
	var files []string
	for _, file := range kubeconfigFiles(vars) {
		if absolute, err := filepath.Abs(file); err == nil && file != "" {
			files = append(files, absolute)
		}
	}
	return environ.Vars{launchKubeconfigVar: strings.Join(files, string(filepath.ListSeparator))}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func inPod(vars environ.Vars) bool {
	return vars["KUBERNETES_SERVICE_HOST"] != "" && exists(AccountDir+"/token")
}

// Configured reports whether the user has pointed at any credentials, good or bad.
func Configured(vars environ.Vars) bool {
	return vars["KUBECONFIG"] != "" || slices.ContainsFunc(kubeconfigFiles(vars), exists) || inPod(vars)
}

// LoadContexts reads the user's kubeconfig files.
func LoadContexts(vars environ.Vars) (*Contexts, error) {
	files := kubeconfigFiles(vars)
	if !slices.ContainsFunc(files, exists) && !inPod(vars) {
		return nil, fmt.Errorf("there is no kubeconfig at %s; put one there, or set KUBECONFIG", strings.Join(files, " or "))
	}
	file, err := (&clientcmd.ClientConfigLoadingRules{Precedence: files}).Load()
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig is broken: %w; mend it, or point KUBECONFIG at another", err)
	}
	contexts := &Contexts{vars: vars, file: file}
	if inPod(vars) {
		contexts.inCluster = cmp.Or(vars[InClusterNameVar], "in-cluster")
	}
	return contexts, nil
}

// All lists the contexts, the current one first. Those of SkyPilot's SSH node pools are left out.
func (c *Contexts) All() []string {
	names := slices.Sorted(maps.Keys(c.file.Contexts))
	names = slices.DeleteFunc(names, func(name string) bool { return name == c.Current() || strings.HasPrefix(name, "ssh-") })
	if c.Has(c.Current()) {
		names = slices.Insert(names, 0, c.Current())
	}
	if c.inCluster != "" && !slices.Contains(names, c.inCluster) {
		names = append(names, c.inCluster)
	}
	return names
}

// Current is the kubeconfig's current context, or else the cluster that aloft runs in. It may be empty.
func (c *Contexts) Current() string {
	if strings.HasPrefix(c.file.CurrentContext, "ssh-") {
		return c.inCluster
	}
	return cmp.Or(c.file.CurrentContext, c.inCluster)
}

// Has reports whether a context exists.
func (c *Contexts) Has(name string) bool {
	return c.file.Contexts[name] != nil || name != "" && name == c.inCluster
}

// Namespace is the namespace of a context.
func (c *Contexts) Namespace(name string) string {
	if context := c.file.Contexts[name]; context != nil {
		return cmp.Or(context.Namespace, "default")
	}
	own, _ := os.ReadFile(AccountDir + "/namespace")
	return cmp.Or(c.vars["SKYPILOT_IN_CLUSTER_NAMESPACE"], strings.TrimSpace(string(own)), "default")
}

// OwnNamespace is that of the pod in which aloft runs, or is empty.
func OwnNamespace(vars environ.Vars) string {
	own, _ := os.ReadFile(AccountDir + "/namespace")
	return cmp.Or(vars["ALOFT_POD_NAMESPACE"], strings.TrimSpace(string(own)))
}

// Plugin is the command that supplies a context's credentials, if one does.
func (c *Contexts) Plugin(name string) string {
	if context := c.file.Contexts[name]; context != nil {
		if user := c.file.AuthInfos[context.AuthInfo]; user != nil && user.Exec != nil {
			return filepath.Base(user.Exec.Command)
		}
	}
	return ""
}

func (c *Contexts) restConfig(name string) (*rest.Config, error) {
	switch {
	case !c.Has(name):
		return nil, fmt.Errorf("the kubeconfig has no context %q; it has %s", name, cmp.Or(strings.Join(c.All(), ", "), "none"))
	case c.file.Contexts[name] == nil, name == c.inCluster && c.vars[OwnLoginVar] != "":
		return &rest.Config{
			Host:            "https://" + net.JoinHostPort(c.vars["KUBERNETES_SERVICE_HOST"], cmp.Or(c.vars["KUBERNETES_SERVICE_PORT"], "443")),
			BearerTokenFile: AccountDir + "/token",
			TLSClientConfig: rest.TLSClientConfig{CAFile: AccountDir + "/ca.crt"},
		}, nil
	}
	files := &clientcmd.ClientConfigLoadingRules{Precedence: kubeconfigFiles(c.vars)} // where refreshed tokens are saved
	config, err := clientcmd.NewNonInteractiveClientConfig(*c.file, name, &clientcmd.ConfigOverrides{}, files).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig's context %s is broken: %w", name, err)
	}
	// With a proxy of its own, a client shares no connections, so it gets one only where that matters.
	if config.Proxy == nil && !outbound.IsDefault(c.vars) {
		config.Proxy = outbound.Proxy(c.vars)
	}
	return config, nil
}

// Export returns a kubeconfig that holds one context and needs no other file.
// A credential plugin is left to be found on the PATH.
func (c *Contexts) Export(name string) ([]byte, error) {
	if c.file.Contexts[name] == nil {
		return nil, fmt.Errorf("%s has no kubeconfig", name)
	}
	const issuerCA = "idp-certificate-authority"
	file := c.file.DeepCopy()
	file.CurrentContext = name
	if err := clientcmdapi.MinifyConfig(file); err != nil {
		return nil, err
	}
	if err := clientcmdapi.FlattenConfig(file); err != nil {
		return nil, err
	}
	for _, user := range file.AuthInfos {
		if user.Exec != nil {
			user.Exec.Command = filepath.Base(user.Exec.Command)
		}
		if user.AuthProvider != nil && user.AuthProvider.Config[issuerCA] != "" {
			authority, err := os.ReadFile(user.AuthProvider.Config[issuerCA])
			if err != nil {
				return nil, fmt.Errorf("reading the OIDC issuer's certificate: %w", err)
			}
			user.AuthProvider.Config[issuerCA+"-data"] = base64.StdEncoding.EncodeToString(authority)
			delete(user.AuthProvider.Config, issuerCA)
		}
	}
	return clientcmd.Write(*file)
}
