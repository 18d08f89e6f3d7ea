package gpus_test

import "testing"

func TestAGPUThatAnotherProgramOrUserHasIsNotHandedOut(t *testing.T) {
	w := onLocal(t)
	w.Write("~/.gpu/compute-apps", "GPU-00000000, 30000, 4242, /home/kim/venv/bin/python\nGPU-00000001, 260, 77, gnome-remote-desktop\n")
	w.has(w.Must("launch", "-y", "-c", "a", "--gpus", "H100", "echo has $CUDA_VISIBLE_DEVICES"), "has 1$")

	w.Vars["ALOFT_HOME"] = t.TempDir()
	second := w.Run("launch", "-y", "-c", "b", "--gpus", "H100", "true")
	delete(w.Vars, "ALOFT_HOME")
	w.has(second.Stderr, `0 free, the rest held by python \(pid 4242\) outside aloft, a$`)
}
