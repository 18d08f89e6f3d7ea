package kubernetes_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestAnotherClusterUnderTheSameContextName(t *testing.T) {
	w := newWorld(t)
	w.Must(w.launch("dev", "")...)
	empty := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		reply.Header().Set("Content-Type", "application/json")
		if strings.HasSuffix(r.URL.Path, "/pods") {
			_, _ = fmt.Fprint(reply, `{"apiVersion":"v1","kind":"PodList","items":[]}`)
			return
		}
		reply.WriteHeader(http.StatusNotFound)
		_, _ = fmt.Fprint(reply, `{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"NotFound","code":404}`)
	}))
	defer empty.Close()
	w.Vars["KUBECONFIG"] = w.Write("other", fmt.Sprintf(`{current-context: %[1]q, contexts: [{name: %[1]q, context: {cluster: c}}],
    clusters: [{name: c, cluster: {server: %q}}]}`, w.Context, empty.URL))
	const another = "now leads to another Kubernetes cluster"
	w.has(w.Run("status", "-r").Output(), `^dev .* UP `, another)
	w.has(w.fails("down", "-y", "dev"), another)
	w.has(w.fails(w.launch("dev", "")...), another)
	w.Vars["KUBECONFIG"] = w.Kubeconfig
	w.Must("exec", "dev", "true")
}

func TestAFailedSidecarCostsNoFiles(t *testing.T) {
	w := newWorld(t)
	_, _, image := testenv.Images()
	sidecar := `pod_config: {spec: {containers: [{name: ray-node, volumeMounts: [{name: shared, mountPath: /shared}]},
  {name: side, image: "` + image + `", command: [sh, -c, "until [ -e /shared/work ]; do sleep 0.1; done; exit 1"],
    volumeMounts: [{name: shared, mountPath: /shared}]}],
  volumes: [{name: shared, emptyDir: {}}]}}`
	w.Must(w.launch("dev", sidecar, "touch /shared/work")...)
	w.has(w.until("container side exited with code 1", "status", "-r"), `^dev .* UP `)
	w.Must(w.launch("dev", sidecar, "test -e /shared/work")...)
}

func TestConflictsAndChangesAreNotSilent(t *testing.T) {
	w := newWorld(t)
	sh, bash, _ := testenv.Images()
	w.has(w.fails(w.launch("dev", `pod_config: {spec: {containers: [{image: "`+sh+`"}]}}`, "--image-id", "docker:"+bash)...),
		"names the image .* and the task")
	w.has(w.fails(w.launch("dev", `pod_config: {spec: {containers: [{resources: {limits: {nvidia.com/gpu: 2}}}]}}`, "--gpus", "L4:1")...),
		"nvidia.com/gpu")

	// A mode that was refused is not remembered, and one that is in use is not changed in silence.
	w.Must(w.launch("dev", "", "--down", "-i", "30")...)
	w.has(w.fails(w.launch("dev", "ports: ingress, ingress_class: absent", "--ports", "80")...), "no IngressClass absent")
	w.Must(w.launch("dev", "ports: podip", "--ports", "80")...)
	w.has(w.Run(w.launch("dev", "ports: loadbalancer", "--ports", "81")...).Stderr, "keeps opening its ports by podip")

	w.Kubectl("delete", "configmap", "-l", "aloft.run/cluster")
	w.has(w.until("dev is gone", "status", "-r"), "deleted outside aloft", "!autodown after")
}
