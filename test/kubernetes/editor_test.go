package kubernetes_test

import (
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestSSHWorksWithoutTheShellsVariables(t *testing.T) {
	testenv.NeedPrograms(t, "ssh")
	w := newWorld(t)
	w.addPluginContext("plugged", "bin/real-login")
	// This plugin is found only on the PATH, and works only with the right profile.
	plugin := w.Write("bin/cloud-login", "#!/bin/sh\n[ \"$AWS_PROFILE\" = work ] && exec real-login")
	if err := os.Chmod(plugin, 0o700); err != nil {
		t.Fatal(err)
	}
	w.addContext("plugged", func(_ *api.Cluster, user *api.AuthInfo) {
		*user = api.AuthInfo{Exec: &api.ExecConfig{
			Command: "cloud-login", APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: api.NeverExecInteractiveMode,
		}}
	})
	kubeconfig := w.Write("relative", w.read(w.Kubeconfig))
	w.Vars["KUBECONFIG"], w.Vars["AWS_PROFILE"] = "relative", "work"
	w.Vars["PATH"] = filepath.Dir(plugin) + ":/odd/$folder:" + w.Vars["PATH"]
	w.Must(w.launch("dev", "allowed_contexts: [plugged]", "true")...)

	ssh := func(vars ...string) string {
		cmd := w.Program("ssh", "-F", filepath.Join(w.Home, ".ssh", "config"), "dev", "echo on $(hostname)")
		cmd.Dir, cmd.Env = "/", append([]string{"PATH=/usr/bin:/bin"}, vars...)
		return testenv.Capture(t, cmd).Output()
	}
	w.has(ssh(), "^on "+head("dev"))

	// A shell still gets in with its own kubeconfig once the first has gone.
	if err := os.Remove(kubeconfig); err != nil {
		t.Fatal(err)
	}
	w.Vars["KUBECONFIG"] = w.Kubeconfig
	w.has(ssh("KUBECONFIG="+w.Kubeconfig), "^on "+head("dev"))
}
