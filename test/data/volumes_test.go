package data_test

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func onKubernetes(t *testing.T) (user, *testenv.Cluster) {
	t.Parallel()
	cluster := testenv.Kubernetes(t)
	image, _, _ := testenv.Images()
	return user{cluster.NewUser(image), t}, cluster
}

func TestVolumeOutlivesItsCluster(t *testing.T) {
	u, cluster := onKubernetes(t)
	apply := []string{"volumes", "apply", "-y", "-n", "work", "--type", "k8s-pvc", "--size", "1Gi"}
	u.Must(apply...)
	u.has(u.Must(apply...), "exists already")
	u.has(u.fails(append(apply, "--size", "2Gi")...), "exists with another size")
	u.has(u.Must("volumes", "ls"), `work +k8s-pvc +Kubernetes \S+ +1Gi .*READY`)

	u.has(u.fails(u.launch("a", "{volumes: {/v: work}, num_nodes: 2}")...), "ReadWriteOnce, which 2 nodes cannot share")
	u.has(u.fails(u.launch("a", "volumes: {/v: work}", "--infra", "local")...), "a task runs where its volumes are")
	u.has(u.fails(u.launch("a", "volumes: {/v: typo}")...), `there is no volume "typo"`)
	u.Must(u.launch("a", "{volumes: {/v: work, /part: {name: work, sub_path: runs/1}}, run: echo step-7 >/part/ckpt}")...)

	u.has(u.Must("volumes", "ls"), `IN_USE .* a `)
	u.has(u.fails("volumes", "delete", "-y", "--purge", "work"), "in use by a")
	u.has(u.fails(u.launch("b", "volumes: {/v: work}")...), "ReadWriteOnce and in use by a")
	u.has(u.fails(u.launch("a", "volumes: {/other: work}")...), "made without that volume at /other")
	u.Must("down", "-y", "a")

	u.has(u.Must(u.launch("b", "{volumes: {/v: work}, run: cat /v/runs/1/ckpt}")...), `\) step-7`)
	u.Must("down", "-y", "b")
	u.Must("volumes", "delete", "-y", "w*")
	if left := cluster.Leftovers(); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestEphemeralVolumeIsSharedAndDiesWithItsCluster(t *testing.T) {
	u, cluster := onKubernetes(t)
	u.has(u.fails(u.launch("c", "volumes: {/v: {size: 1, config: {storage_class_name: gold}}}")...), "no StorageClass gold; .* standard")
	u.has(u.fails(u.launch("c", "volumes: {/v: {size: 1}}", "--infra", "local")...), "cannot honour volumes")
	u.has(u.Must(u.launch("c", `
num_nodes: 2
volumes: {/v: {size: 1Gi, config: {access_mode: ReadWriteMany}}}
setup: touch /v/from-$SKYPILOT_SETUP_NODE_RANK
run: echo /v/*`)...), "/v/from-0 /v/from-1")
	u.has(u.Must("volumes", "ls"), `c:/v .*IN_USE.* true`)
	u.Must("down", "-y", "c")
	if left := cluster.Leftovers(); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestClaimOfAnotherIsAdoptedAndNeverDeleted(t *testing.T) {
	u, cluster := onKubernetes(t)
	cluster.Apply(u.Write("claim.yaml",
		`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: theirs, labels: {skypilot-name: shared}},
spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 3Gi}}}}`))
	apply := []string{"volumes", "apply", "-y", "--type", "k8s-pvc", "-n"}
	u.has(u.fails(append(apply, "theirs", "--size", "1")...), "already has a claim theirs; pass --use-existing")
	u.has(u.fails(append(apply, "absent", "--use-existing")...), "no claim named absent")
	u.Must(append(apply, "shared", "--use-existing")...)
	u.has(u.Must("volumes", "ls", "-v"), `shared .* 3Gi .* theirs +standard +ReadWriteMany`)
	u.has(u.Must("volumes", "delete", "-ay"), "only forgets it")
	cluster.Kubectl("get", "pvc/theirs")

	u.Must(append(apply, "theirs", "--use-existing")...)
	cluster.Kubectl("delete", "pvc/theirs")
	u.has(u.Must("volumes", "ls"), "NOT_READY.*has no claim theirs")
	u.has(u.fails(u.launch("c", "volumes: {/v: theirs}")...), "the volume theirs is not ready")
}

func TestHostPathIsEmptiedOnRequest(t *testing.T) {
	u, cluster := onKubernetes(t)
	file := u.Write("v.yaml", "{name: cache, type: k8s-hostpath, config: {host_path: /run/"+cluster.Namespace+", cleanup_on_deletion: true}}")
	node, _, _ := strings.Cut(cluster.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].metadata.name}"), " ")
	task := `{volumes: {/v: cache}, config: {kubernetes: {pod_config: {spec: {nodeName: ` + node + `}}}},
  run: 'echo "had [$(ls -A /v)]"; touch /v/.file'}`
	u.Must("volumes", "apply", "-y", file)
	u.Must(u.launch("first", task)...)
	u.has(u.Must(u.launch("second", task)...), `had \[.file\]`)
	u.Must("down", "-ay")
	u.Must("volumes", "delete", "-y", "cache")
	u.Must("volumes", "apply", "-y", file)
	u.has(u.Must(u.launch("third", task)...), `had \[\]`)
}
