package kubernetes_test

import (
	"os"
	"testing"
)

// The task's mounts stand in for the driver that GKE mounts.
func TestJobsAndTerminalsFindADriverThatTheImageDoesNotName(t *testing.T) {
	w := newWorld(t)
	w.Write("driver/lib64/libcuda.so.1", "")
	if err := os.Chmod(w.Write("driver/bin/nvidia-smi", "#!/bin/sh\necho libraries in $LD_LIBRARY_PATH"), 0o700); err != nil {
		t.Fatal(err)
	}
	task := w.Write("task.yaml", "file_mounts: {/usr/local/nvidia: driver}\nrun: nvidia-smi")
	const image = "pod_config: {spec: {containers: [{env: [{name: LD_LIBRARY_PATH, value: /opt/own}]}]}}"
	const want = "libraries in /opt/own:/usr/local/nvidia/lib64$"
	w.has(w.Must(w.launch("c", image, task)...), want)
	w.has(w.Must("ssh", "c", "nvidia-smi"), want)
}
