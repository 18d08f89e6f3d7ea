package kubernetes_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestALaunchThatCannotWorkSaysWhy(t *testing.T) {
	t.Parallel()
	initContainer := "pod_config: {spec: {initContainers: [{name: prep, image: %s, terminationMessagePolicy: " +
		"FallbackToLogsOnError, command: [sh, -c, '%s']}]}}"
	for name, c := range map[string]struct {
		settings string
		flags    []string
		says     []string
	}{
		"bad image": {flags: []string{"--image-id", "docker:127.0.0.1:1/absent:1"}, says: []string{
			`image 127.0.0.1:1/absent:1 could not be pulled .*cannot reach that registry`, "!within",
		}},
		"init container": {
			settings: fmt.Sprintf(initContainer, image(), "echo no such dataset; exit 7"),
			says:     []string{`its init container prep exited with code 7; its last output: no such dataset`},
		},
		"container that dies": {
			settings: "pod_config: {spec: {containers: [{volumeMounts: [{name: ro, mountPath: /.aloft, readOnly: true}]}], volumes: [{name: " +
				"ro, emptyDir: {}}]}}",
			says: []string{`its container exited with code \d+; its last output: .*Read-only file system`},
		},
		"secret for a variable": {
			settings: "pod_config: {spec: {containers: [{envFrom: [{secretRef: {name: tokens}}]}]}}",
			says:     []string{`CreateContainerConfigError \(secret "tokens" not found\)`, "!within"},
		},
		"secret for a volume": {
			settings: "pod_config: {spec: {volumes: [{name: v, secret: {secretName: keys}}], containers: [{volumeMounts: [{name: v, mountPath: " +
				"/keys}]}]}}",
			says: []string{`pod is pending: a volume cannot be mounted`, `did not start within .*secret "keys" not found`},
		},
		"runcmd": {settings: "post_provision_runcmd: [echo fine, 'echo oh no; exit 4']", says: []string{
			`post_provision_runcmd failed on head: exit code 4: fine\s+oh no`,
		}},
		"pod_config": {settings: "pod_config: {spec: {containers: [{imagePulPolicy: Never}]}}", says: []string{
			`pod_config.spec.containers\[0\].imagePulPolicy .*imagePullPolicy`, "!Launching",
		}},
		"invalid pod": {settings: "pod_config: {spec: {containers: [{volumeMounts: [{name: nowhere, mountPath: /x}]}]}}", says: []string{
			`spec.containers\[0\].volumeMounts\[\d\].name: Not found`,
		}},
		"too large":    {flags: []string{"--cpus", "9000"}, says: []string{`no node fits 9000 CPUs.*the largest, \S+, has`, "!Launching"}},
		"no namespace": {settings: "namespace: no-such-namespace", says: []string{`the namespace no-such-namespace does not exist`}},
		"no spot":      {flags: []string{"--use-spot"}, says: []string{`cannot honour use_spot`}},
		"no class":     {flags: []string{"--priority", "absent"}, says: []string{`has no PriorityClass absent`}},
		"no ingress": {settings: "ports: ingress, ingress_class: absent",
			flags: []string{"--ports", "80"}, says: []string{`no IngressClass absent`}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.has(w.fails(append(w.launch("c", c.settings, c.flags...), "true")...), c.says...)
			w.has(w.Must("status"), "No existing clusters")
		})
	}
	t.Run("no sh", func(t *testing.T) {
		w := newWorld(t)
		w.needLab()
		root := t.TempDir()
		if err := os.WriteFile(filepath.Join(root, "empty"), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		w.kubelab("image", "lab.test/scratch:1", root)
		w.has(w.fails(w.launch("c", "", "--image-id", "docker:lab.test/scratch:1", "true")...), "its image has no sh")
		w.has(w.Must("logs", "c", "--provision"), "its image has no sh")
	})
	t.Run("unbound claim", func(t *testing.T) {
		w := newWorld(t)
		w.apply("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: gold, accessModes: " +
			"[ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
		settings := "provision_timeout: 3, pod_config: {spec: {volumes: [{name: d, persistentVolumeClaim: {claimName: data}}]}}"
		w.has(w.fails(w.launch("c", settings, "true")...), `volume claim data is Pending: .*"gold" not found`)
	})
	t.Run("SkyPilot's pod of the same name", func(t *testing.T) {
		w := newWorld(t)
		w.Kubectl("run", head("c"), "--image", image(), "--labels", "parent=skypilot,skypilot-cluster-name=c-0123abcd", "--overrides",
			`{"spec":{"schedulerName":"none"}}`)
		w.has(w.fails(w.launch("c", "", "true")...), "not aloft's and may be SkyPilot's")
		w.has(w.get("pod/"+head("c"), "{.metadata.deletionTimestamp}"), `\A\z`)
	})
}

func TestAMissingSecretIsWaitedFor(t *testing.T) {
	w := newWorld(t)
	settings := "provision_timeout: 300, pod_config: {spec: {volumes: [{name: v, secret: {secretName: keys}}], containers: [{volumeMounts: " +
		"[{name: v, mountPath: /keys}]}]}}"
	launch := w.start(w.launch("c", settings, "--num-nodes", "2", "cat /keys/k")...)
	launch.says(`2 of 2 pods pending: a volume cannot be mounted .*secret "keys" not found`)
	w.Kubectl("create", "secret", "generic", "keys", "--from-literal=k=opened")
	w.has(launch.succeeds(), "opened")
	w.has(w.Must("logs", "c", "--provision"), `secret "keys" not found`)
}

func TestRunningOutOfMemory(t *testing.T) {
	w := newWorld(t)
	small := []string{"--cpus", "1", "--memory", "0.1"}
	w.has(w.fails(append(w.launch("c", "set_pod_resource_limits: true", small...), "tail /dev/zero")...), `out of memory`)

	// Files in /dev/shm outlive the process that is killed for them, so the pod itself dies.
	const fill = "setsid sh -c 'while :; do (echo 0 >/proc/self/oom_score_adj; cat /dev/zero >>/dev/shm/a); done' >/dev/null 2>&1 & sleep 600"
	settings := "set_pod_resource_limits: true, pod_config: {spec: {containers: [{}, {name: other, image: " + image() +
		", command: [sleep, '600'], resources: {limits: {memory: 1Gi, cpu: 1}}}], terminationGracePeriodSeconds: 1}}"
	w.Must(append(w.launch("d", settings, small...), "-d", fill)...)
	w.until(`^d .*INIT.*ran out of memory and was killed \(OOMKilled\); ask for more with --memory`, "status", "d", "-r", "-v")
	w.has(w.Must("logs", "d", "--provision"), "OOMKilled")
	w.has(w.Must(append(w.launch("d", "", small...), "echo mended")...), "mended")
}

func TestEvictionForUsingTooMuchDisk(t *testing.T) {
	w := newWorld(t)
	settings := "pod_config: {spec: {volumes: [{name: s, emptyDir: {sizeLimit: 1Mi}}], containers: [{volumeMounts: [{name: s, mountPath: " +
		"/scratch}]}]}}"
	job := w.start(w.launch("c", settings, "head -c 5000000 /dev/zero >/scratch/big; sleep 600")...)
	job.says("Job started")
	w.until(`it was evicted \(Usage of EmptyDir volume "s" exceeds.*resources.ephemeral_storage`, "status", "-r", "-v")
}

func TestADrainedPodIsExplainedAndReplaced(t *testing.T) {
	w := newWorld(t)
	w.Must(w.launch("c", "", "--num-nodes", "2", "echo kept >mark")...)
	const worker = "c-0123abcd-worker1"
	eviction := w.Write("eviction.json", `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"`+worker+`"}}`)
	w.Kubectl("create", "--raw", "/api/v1/namespaces/"+w.Namespace+"/pods/"+worker+"/eviction", "-f", eviction)
	w.Kubectl("delete", "service", worker)
	w.until(`INIT.*worker1 is gone; worker1: its pod was deleted or drained from its node`, "status", "-r")

	w.has(w.Must(w.launch("c", "", "--num-nodes", "2", "cat mark || true")...), `\(head[^\n]*kept`)
	w.has(w.get("service/"+worker, "{.spec.clusterIP}"), "None")

	w.Kubectl("delete", "pods", "--all", "--now")
	w.has(w.Run("status", "-r").Output(), `c is gone: head: its pod was deleted`)
}
