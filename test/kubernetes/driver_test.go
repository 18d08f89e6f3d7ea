package kubernetes_test

import (
	"strings"
	"testing"
)

// withDriver is the settings that replace the lab's driver with one whose nvidia-smi is a script.
func (w *world) withDriver(name, smi string) string {
	w.Kubectl("create", "configmap", name, "--from-literal=smi=#!/bin/sh\n"+smi, "--from-literal=library=")
	return "provision_timeout: 120, pod_config: {spec: {containers: [{volumeMounts: [{name: d, mountPath: /usr/local/nvidia}]}], " +
		"volumes: [{name: d, configMap: {name: " + name + ", defaultMode: 493, " +
		"items: [{key: smi, path: bin/nvidia-smi}, {key: library, path: lib64/libcuda.so.1}]}}]}}"
}

func TestAPodWithoutADriverFailsItsLaunch(t *testing.T) {
	w := newWorld(t)
	w.needLab()
	const noDriver = "provision_timeout: 120, pod_config: {spec: {containers: [{env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]}]}}"
	w.has(w.fails(w.launch("c", noDriver, "--gpus", "L4", "--num-nodes", "2", "echo ran-$?")...),
		`the GPUs of head \(on node3\) do not answer: the GPU driver is missing`, "!ran-0")
	if left := w.Leftovers(); len(left) > 0 {
		t.Errorf("the launch left %v", left)
	}
}

func TestJobsGetTheirGPUsOrDoNotRun(t *testing.T) {
	w := newWorld(t)
	w.needLab()
	// The pod's two GPUs are time slices of one device.
	settings := w.withDriver("sliced",
		`[ ! -e /tmp/lost ] || { echo "Failed to initialize NVML: Unknown Error"; exit 255; }; echo 0, NVIDIA H100`)
	const report = `nvidia-smi; echo "[$CUDA_VISIBLE_DEVICES] $LD_LIBRARY_PATH"`
	launch := w.launch("c", settings, "--gpus", "H100:2", "--env", "LD_LIBRARY_PATH=/opt/own", report)
	w.has(w.Must(launch...), "0, NVIDIA H100", `\[0\] /opt/own:/usr/local/nvidia/lib64$`)
	w.has(w.Must("ssh", "c", report), "0, NVIDIA H100", `\[\] /usr/local/nvidia/lib64$`)

	launch[len(launch)-1] = w.Write("task.yaml", strings.Join([]string{"setup: touch /tmp/lost", "run: echo ran-$?"}, "\n"))
	w.has(w.fails(launch...), "its GPUs do not answer: nvidia-smi failed .* Failed to initialize NVML", "!ran-0")
	w.has(w.Must("exec", "c", "echo ran-$?"), "ran-0")
}
