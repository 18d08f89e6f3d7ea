package kubernetes_test

import "testing"

func TestAutodownIsRefusedIfAPodCouldNotDoIt(t *testing.T) {
	w := newWorld(t)
	w.Must(w.launch("c", "", "true")...)
	// The grant still succeeds, but the pod's token is no longer valid.
	w.Kubectl("delete", "serviceaccount", "c-0123abcd")
	w.has(w.fails("autostop", "-y", "c", "-i", "30", "--down"), "head cannot end itself: DELETE .*/configmaps/c-0123abcd was refused: 401")

	// The proof that succeeds deletes nothing.
	w.Must(w.launch("d", "", "--num-nodes", "2", "-i", "30", "--down", "true")...)
	w.has(w.get("configmap/d-0123abcd", "{.metadata.name}[{.metadata.deletionTimestamp}]"), `^d-0123abcd\[\]$`)
}
