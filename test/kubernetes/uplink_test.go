package kubernetes_test

import (
	"runtime"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestTheAgentCrossesTheClientsLinkOnce(t *testing.T) {
	onlySh, _, nonRoot := testenv.Images()
	for _, image := range []string{onlySh, nonRoot} {
		t.Run(image, func(t *testing.T) {
			if image == nonRoot {
				testenv.SkipRepeat(t)
			}
			w := newWorld(t)
			agent, err := testenv.Agents(t).Linux(t.Context(), runtime.GOARCH)
			if err != nil {
				t.Fatal(err)
			}
			var link testenv.Link
			w.Behind(&link, w.User)
			launch := func(what string, uploads int) {
				t.Helper()
				before := link.Up.Bytes()
				w.has(w.Must("launch", "-y", "-c", "dev", "--image-id", "docker:"+image, "--num-nodes", "4", "echo hi"), `(?s)(\) hi\n.*){4}`)
				// The rest of a launch is far less than half an agent.
				if sent := link.Up.Bytes() - before; (sent+len(agent)/2)/len(agent) != uploads {
					t.Errorf("%s sent %d bytes, which is not %d agents of %d", what, sent, uploads, len(agent))
				}
			}
			launch("the first launch", 1)

			w.Kubectl("delete", "pod", "dev-0123abcd-worker2")
			launch("the repair of a worker", 0)
			w.Kubectl("delete", "pod", head("dev"))
			launch("the repair of the head", 0)

			// The supervisor starts the agent again, which then takes itself for another version.
			const age = `cd /.aloft; echo older >digest; sed -i 's/"digest":"[0-9a-f]*"/"digest":"older"/' identity.json; kill -HUP 1`
			for _, node := range []string{"head", "worker1", "worker2", "worker3"} {
				w.Kubectl("exec", "dev-0123abcd-"+node, "--", "sh", "-c", age)
			}
			launch("an upgrade", 1)
		})
	}
}

// A kubelet reports a container as running only once its postStart hook has ended, and this one waits for the agent.
func TestTheAgentIsInstalledBeforeItsPodIsReportedToRun(t *testing.T) {
	w := newWorld(t)
	const hook = `for i in $(seq 600); do [ -s /.aloft/digest ] && exit; sleep 0.1; done; exit 1`
	settings := "pod_config: {spec: {containers: [{lifecycle: {postStart: {exec: {command: [sh, -c, '" + hook + "']}}}}]}}"
	w.has(w.Must(w.launch("dev", settings, "--num-nodes", "2", "echo hi")...), `(?s)(\) hi\n.*){2}`)
}
