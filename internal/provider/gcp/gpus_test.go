package gcp_test

import (
	"testing"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

func TestAMachineWhoseGPUIsLostIsDeletedAndAnotherIsTried(t *testing.T) {
	t.Parallel()
	w, api := subject().Setup(t)
	w.Equip(vmtest.Kit{Programs: map[string]string{"nvidia-smi": "#!/bin/sh\necho No devices were found; exit 6\n"}})
	result := w.User.Run(subject().Launch("dev", w.User.Write("task.yaml", "resources: {accelerators: [T4, L4]}"))...)
	vmtest.Want(t, result.Stderr, "the GPUs of head do not answer: nvidia-smi failed (exit status 6): No devices were found")
	if left := api.Leftovers(); result.Code == 0 || len(left) > 0 || len(w.Booted()) < 2 {
		t.Errorf("after %d machines, the launch exited with %d and left %q", len(w.Booted()), result.Code, left)
	}
}
