package kubernetes_test

import (
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestAutoMounts(t *testing.T) {
	w := newWorld(t)
	root, _, _ := testenv.Images()
	const mounts = `auto_mounts: [{volume_name: shared, mount_paths: [/shared/, /own, "~/.my cache", "~/.my cache/inner", ~/.profile]}]`
	w.has(w.fails(w.launch("a", mounts, "true")...), `kubernetes.auto_mounts: there is no volume "shared"`, "!Launching")
	w.Must("volumes", "apply", "-y", w.Write("v.yaml", "{name: shared, type: k8s-pvc, size: 1Gi, config: {access_mode: ReadWriteMany}}"))
	w.Must("volumes", "apply", "-y", "-n", "single", "--type", "k8s-pvc", "--size", "1Gi")
	w.has(w.fails(w.launch("a", "auto_mounts: [{volume_name: single, mount_paths: [/v]}]", "true")...),
		"single is ReadWriteOnce, which clusters cannot share")
	w.has(w.fails(w.launch("a", "auto_mounts: [{volume_name: shared, mount_paths: [~/]}]", "true")...), `cannot put shared at "~"`)
	w.has(w.Must(w.launch("a", mounts+", namespace: default", "--dryrun", "true")...),
		"shared of kubernetes.auto_mounts is not mounted, as it is in the namespace "+w.Namespace)

	writes := w.Write("a.yaml", `{volumes: {/own: single},
  run: 'echo kept >~/".my cache/note"; echo "own [$(ls /own)] inner [$(cat ~/".my cache/inner/note")]"'}`)
	for range 2 { // the second finds the links made
		w.has(w.Must(w.launch("a", mounts, "--image-id", "docker:"+root, writes)...), `own \[\] inner \[kept\]`)
	}
	w.has(w.Must("exec", "a", `echo $(cat /shared/note ~/.profile/note)`), `\) kept kept$`)
	asAnotherUser := w.launch("b", "context_configs: {"+w.Context+": {"+mounts+"}}", `[ ~/.profile -ef /shared ] && echo linked in ~`)
	w.has(w.Must(asAnotherUser...), `\) linked in /home/`)
	w.has(w.fails("volumes", "delete", "-y", "shared"), "in use by a, b")
	w.Must("down", "-ay")
	w.Must("volumes", "delete", "-ay")
}

func TestPriorityClassAndKeysWithNoEffect(t *testing.T) {
	w := newWorld(t)
	// It evicts nothing, as other tests share the nodes.
	w.applyGlobal("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: " + w.Namespace +
		"}, value: 7, preemptionPolicy: Never}")
	w.has(w.Must(w.launch("c", "apt_mirrors: [], networking: nodeport", "--priority", w.Namespace, "echo ran")...),
		`No effect: kubernetes.apt_mirrors [^\n]*; kubernetes.networking`, `\) ran$`)
	w.has(w.get("pod/"+head("c"), "{.spec.priority}"), `\A7\z`)
	w.has(w.fails(w.launch("c", "", "--priority", "other", "true")...),
		"priority_class is other in the task and "+w.Namespace+" in the cluster")
	w.has(w.fails(w.launch("d", "pod_config: {spec: {priorityClassName: low}}", "--priority", "high", "true")...),
		"is high and .*priorityClassName is low")
	w.has(w.fails(w.launch("d", "", "--priority", "Not_A_Name", "true")...), "not the name of a Kubernetes class")
	w.has(w.fails(w.launch("d", "", "--priority", "high", "--infra", "local", "true")...), "cannot honour resources.priority_class")
}
