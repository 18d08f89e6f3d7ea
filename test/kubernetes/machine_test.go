package kubernetes_test

import (
	"testing"
)

func TestAPodIsAnOrdinaryMachineUnderAnyUser(t *testing.T) {
	const task = `run: |
  echo "I am $(whoami), $USER, $(id)"
  python3 -c 'import os, pwd; h = pwd.getpwuid(os.getuid()).pw_dir; print("home", h == os.environ["HOME"], os.access(h, os.W_OK))'
  getent passwd root absent; getent group root; id -Gn root; getent hosts localhost`
	for uid, name := range map[string]string{"4242": "aloft", "65534": "nobody"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.needImage("lab.test/debian-python:1")
			settings := "pod_config: {spec: {containers: [{securityContext: {runAsUser: " + uid +
				", runAsGroup: 4243, readOnlyRootFilesystem: true}}]}}"
			w.has(w.Must(w.launch("c", settings, "--image-id", "docker:lab.test/debian-python:1", w.Write("task.yaml", task))...),
				"I am "+name+", "+name+", uid="+uid+`\(`+name+`\) gid=4243\(aloft\)`, "home True True", "root:x:0:0:root:/root:", `\) root:x:0:$`,
				`\) root$`, "localhost", "!absent")
			w.has(w.Must("ssh", "c", "id -un"), "^"+name+"$")
			w.has(w.Kubectl("logs", head("c")), "^home True True$")
		})
	}
}
