package kubernetes_test

import (
	"os"
	"path/filepath"
	"testing"
)

func runAs(user string) string {
	return "pod_config: {spec: {securityContext: {runAsUser: " + user + ", runAsGroup: " + user + "}}}"
}

// The lab's StorageClass makes folders that only root may open, and ignores fsGroup.
func TestUsersWhoAreNotRootShareAVolume(t *testing.T) {
	w := newWorld(t)
	w.needLab()
	w.Must("volumes", "apply", "-y", w.Write("v.yaml", "{name: shared, type: k8s-pvc, size: 1Gi, config: {access_mode: ReadWriteMany}}"))
	task := func(run string) string { return w.Write("task.yaml", "volumes: {/v: shared}\nrun: "+run) }
	w.has(w.Must(w.launch("a", "", "--num-nodes", "2", task("echo mine >/v/a$SKYPILOT_NODE_RANK && echo wrote"))...),
		`\(worker1[^\n]*wrote$`)
	w.has(w.Kubectl("get", "pods", "-o", "name"), "!open-volume")
	w.has(w.Must(w.launch("b", runAs("2000"), task("touch /v/b; rm -f /v/a0; echo theirs >/v/a1; echo has $(ls /v) $(cat /v/a1)"))...),
		`has a0 a1 b mine$`)
	w.Must("down", "-ay")
	w.Must("volumes", "delete", "-ay")
}

func TestSudoOpensAVolumeWithNoOtherPod(t *testing.T) {
	w := newWorld(t)
	w.needImage(standIn)
	w.apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: one}, spec: {hard: {pods: "1"}}}`)
	w.Kubectl("wait", "--for=jsonpath={.status.used.pods}=0", "resourcequota/one")
	task := w.Write("task.yaml", "{volumes: {/v: {size: 1Gi}}, run: touch /v/file && echo wrote as $(id -un)}")
	w.has(w.Must(w.launch("c", "default_image: "+standIn, task)...), "wrote as sky")
}

func TestOnlyAFreshHostPathIsOpened(t *testing.T) {
	w := newWorld(t)
	w.needLab()
	root := t.TempDir() // the lab's nodes have this machine's files
	w.Write(filepath.Join(root, "system", "file"), "")
	for _, name := range []string{"fresh", "system", "theirs"} {
		w.Must("volumes", "apply", "-y", w.Write("v.yaml",
			"{name: "+name+", type: k8s-hostpath, config: {host_path: "+filepath.Join(root, name)+"}}"))
	}
	if err := os.Mkdir(filepath.Join(root, "theirs"), 0o700); err != nil {
		t.Fatal(err)
	} else if err := os.Chown(filepath.Join(root, "theirs"), 3000, 3000); err != nil {
		t.Fatal(err)
	}
	task := w.Write("task.yaml", `
volumes: {/fresh: fresh, /system: system, /theirs: theirs}
run: for v in /fresh /system /theirs; do touch $v/new && echo wrote $v; done; true`)
	w.has(w.Run(w.launch("c", "", task)...).Output(), "wrote /fresh", "!wrote /system", "!wrote /theirs",
		"cannot write to /system", "cannot write to /theirs", "!cannot write to /fresh")
	w.Must("down", "-ay")
	w.Must("volumes", "delete", "-ay")
}

func TestAVolumeThatOnlyRootCouldOpenIsNamedWhereRootIsForbidden(t *testing.T) {
	w := newWorld(t)
	w.needLab()
	w.Kubectl("label", "namespace", w.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	task := w.Write("task.yaml", "{volumes: {/v: {size: 1Gi}}, run: echo ran}")
	w.has(w.Run(w.launch("c", "", task)...).Output(), `\) ran$`, "cannot write to /v.*needs root")
}
