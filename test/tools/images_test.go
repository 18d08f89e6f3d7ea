package tools_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestImagesVariablesArriveWhole(t *testing.T) {
	t.Parallel()
	testenv.Mirror(t)
	u := mirroredUser{testenv.Kubernetes(t).NewUser(debian), t}
	u.Write("task.yaml", "setup: printenv ODD PATH > ~/in-setup\nrun: printenv ODD PATH > ~/in-run\n")
	u.Must("launch", "-y", "-c", "dev", "task.yaml")
	seen := u.Must("ssh", "dev", "cat in-setup in-run; printenv ODD PATH")
	if strings.Count(seen, "a=b  \"c\" $HOME\n`d`=e\n") != 3 || strings.Count(seen, ":/opt/own:/usr/sbin:/usr/bin:") != 3 {
		t.Errorf("setup, run and ssh saw:\n%s", seen)
	}
}

func TestOpenMPIAcrossTwoNodes(t *testing.T) {
	t.Parallel()
	testenv.Mirror(t)
	u := mirroredUser{testenv.Kubernetes(t).NewUser(debian), t}
	u.Write("task.yaml", `
num_nodes: 2
run: |
  [ "$SKYPILOT_NODE_RANK" = 0 ] || exit 0
  mpirun --allow-run-as-root --bind-to none -H "$(echo $SKYPILOT_NODE_IPS | tr ' ' ,)" -np 2 \
    sh -c 'echo "MPI rank $OMPI_COMM_WORLD_RANK of $OMPI_COMM_WORLD_SIZE on ${0}$(hostname | sed s/.*-//)"' ''
`)
	u.wantAll(u.Must("launch", "-y", "task.yaml"), "MPI rank 0 of 2 on head", "MPI rank 1 of 2 on worker1")
}

// TestRayTemplates plays Ray with a script, on nodes that share a folder.
func TestRayTemplates(t *testing.T) {
	t.Parallel()
	u := mirroredUser{testenv.NewUser(t), t}
	u.Write("ray", `case $1 in
  start) echo "ray $*"; echo " 1 node_$SKYPILOT_NODE_RANK" >> "$JOINED" ;;
  status) [ -s "$JOINED" ] && echo Active: && cat "$JOINED" && echo Pending: ;;
  stop) echo ray stopped ;;
esac`)
	output := u.Must("launch", "-y", "--infra", "local", "--num-nodes", "2",
		"--env", "RAY_CMD=sh "+filepath.Join(u.Dir, "ray"), "--env", "RAY_HEAD_PORT=6385",
		"--env", "JOINED="+filepath.Join(u.Dir, "joined"),
		"~/sky_templates/ray/start_cluster && ~/sky_templates/ray/start_cluster && ~/sky_templates/ray/stop_cluster")
	u.wantAll(output, "ray start --head --node-ip-address 127.0.0.1 --port 6385", "ray start --address 127.0.0.1:6385",
		"Ray has all 2 node(s)", "already running", "ray stopped")
}
