package faults_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/stores"
)

func TestNoJobWritesPastTheMountOfAReplacedNode(t *testing.T) {
	v := newVictim(t)
	_, err := os.Stat("/dev/fuse")
	testenv.Need(t, err == nil && os.Getuid() == 0, "run as root, with /dev/fuse, to mount a bucket")
	store := stores.MinIO(t, "127.0.0.1")
	store.Admit(v.User)
	task := v.Write("task.yaml", "num_nodes: 2\nfile_mounts: {~/out: {name: results, store: s3}}\nrun: 'true'")
	v.expect(launch("duo", "--config", "allowed_clouds=[local]", task), 0)

	replace := func(node string) {
		found, _ := filepath.Glob(v.state("local", "*", node))
		if len(found) != 1 {
			t.Fatalf("the folders of %s are %v", node, found)
		}
		if result := testenv.Capture(t, v.Program(nodedir.Dir(found[0]).Binary(), "remove", found[0])); result.Code != 0 {
			t.Fatal(result.Output())
		}
		v.expect([]string{"start", "-y", "--force", "duo"}, 0)
	}
	replace("worker1")
	v.expect([]string{"exec", "duo", "--num-nodes", "2", "mkdir -p ~/out; echo kept >~/out/rank$SKYPILOT_NODE_RANK"}, 0)
	if result := testenv.Capture(t, store.Command("cat", "store:results/rank1")); result.Stdout != "kept\n" {
		t.Errorf("the new worker's file is not in the bucket: %+v", result)
	}

	replace("head")
	if result := v.Run("exec", "duo", "true"); !strings.Contains(result.Stderr, "no mounted buckets") {
		t.Errorf("a new head took a job: %+v", result)
	}
	v.expect(launch("duo", "--config", "allowed_clouds=[local]", task), 0)
	v.expect([]string{"exec", "duo", "cat ~/out/rank1"}, 0)
	v.finish()
}
