package kubernetes_test

import "testing"

func TestDebugLogsEachCall(t *testing.T) {
	w := newWorld(t)
	result := w.Run(w.launch("c", "", "--debug", "--secret", "TOKEN="+w.Namespace, "true")...)
	w.has(result.Stderr, `^debug \S+ #\d+ > POST https://\S+/namespaces/<redacted>/pods`, `< 201 Created \(`,
		`/exec\?command=<redacted>`, "!"+w.Namespace)
	w.has(result.Stdout, "SUCCEEDED", "!debug ")
	w.has(w.Run("status", "-r").Stderr, "!debug ")
	w.Vars["SKYPILOT_DEBUG"] = "True"
	w.has(w.Run("down", "-y", "c").Stderr, "> DELETE https://")
}
