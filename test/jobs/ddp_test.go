package jobs_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestTheDDPExampleResumesToTheSameWeights(t *testing.T) {
	image := os.Getenv("ALOFT_TEST_IMAGE_TORCH")
	if image == "" {
		t.Skip(`run eval "$(lab/torch)"`)
	}
	l := onTheLab(t, testenv.Kubernetes(t), false)
	l.Must("volumes", "apply", "-y", l.Write("volume.yaml",
		"{name: checkpoints, type: k8s-pvc, size: 1Gi, config: {access_mode: ReadWriteMany}}"))
	example := filepath.Join(testenv.Root(), "examples", "ddp")
	train := []string{
		"jobs", "launch", "-dy", filepath.Join(example, "task.yaml"), "--workdir", example, "--image-id",
		"docker:" + image, "--env", "STEPS=2000",
	}
	weights := regexp.MustCompile(`rank 1 ends with weights that sum to \S+`)

	l.Must(train...)
	l.awaitLog(1, "step 200:")
	l.Kubectl("delete", "pod", "--grace-period=1", l.pod("ddp", "worker1", ".metadata.name"))
	resumed := l.finish(1, 0)
	l.has(resumed, `rank 1 of 2 starts after step [1-9]\d*00$`, `step 2000: loss 0\.0`)

	l.Must(train...)
	if whole := weights.FindString(l.finish(2, 0)); whole == "" || whole != weights.FindString(resumed) {
		t.Errorf("uninterrupted, %s; but:\n%s", whole, resumed)
	}
}
