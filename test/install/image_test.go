//go:build bench

package install_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

const (
	deploying   = "docs/deploying.md"
	serverImage = "registry.example.com/aloft:1"
)

// withShared is a runc that mounts the shared folder, as `docker build` has no volumes.
const withShared = `#!/bin/sh -e
for word; do
  if [ "$previous" = --bundle ]; then
    config=$(jq '.mounts += [{destination: "/mnt", type: "bind", source: "/mnt", options: ["rbind"]}]' "$word/config.json")
    printf %s "$config" >"$word/config.json"
  fi
  previous=$word
done
PATH=/usr/sbin:/usr/bin exec runc "$@"
`

// standIns builds the Dockerfile's two base images. Their packages are those from which lab/extras made its images.
// The links give the source and the modules the paths that they have in the build cache.
const standIns = `
docker build --quiet --tag debian:12-slim - <<END
FROM ` + image + `
USER root
RUN echo 'deb [trusted=yes] file:/mnt/debs ./' >/etc/apt/sources.list
END
docker build --quiet --tag golang:1.26 - <<END
FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends make git
RUN mkdir -p $CHECKOUT $(dirname $GOMODCACHE) && ln -s $CHECKOUT /src && ln -s /mnt/modules $GOMODCACHE && ln -s /mnt/go $GOROOT
ENV PATH=$GOROOT/bin:/usr/bin GOROOT=$GOROOT GOMODCACHE=$GOMODCACHE GOCACHE=/mnt/cache GOPROXY=off
END`

// testImage builds the Dockerfile, installs the chart, signs in as Helm says, and trains through that server.
func (m *machine) testImage(t *testing.T) {
	helm := testenv.Server(t, "helm", "helm")
	m.buildImage(t)
	ctr := "ctr -a " + filepath.Dir(os.Getenv("ALOFT_TEST_KUBECONFIG")) + "/node1/containerd.sock -n k8s.io images "
	m.asRoot(t, ctr+"import /mnt/image.tar")
	t.Cleanup(func() { m.asRoot(t, ctr+"rm "+serverImage) })

	s := m.newStranger(t)
	namespace := s.lab.Namespace
	t.Cleanup(func() { s.lab.Kubectl("delete", "namespace", namespace+"-tasks", "--ignore-not-found", "--wait=false") })
	kubectl := m.asRoot(t, "command -v kubectl")
	s.Vars["PATH"] = strings.Join([]string{shared + "/from-image", filepath.Dir(helm), filepath.Dir(kubectl), systemPath}, ":")
	s.sh(`echo "config: $(cat .aloft/config.yaml)" >values.yaml`, "rm .aloft/config.yaml",
		"echo 'nodeSelector: {kubernetes.io/hostname: node1}' >>values.yaml", "echo 'taskNamespaces: ["+namespace+"-tasks]' >>values.yaml")
	s.sh("echo 'persistence: {chown: true}' >>values.yaml") // only root may open the lab's volumes
	t.Cleanup(func() { s.sh("helm uninstall aloft --ignore-not-found") })
	_, helmInstall, _ := strings.Cut(block(t, read(t, deploying), "helm install"), "\n")
	notes := s.sh(`cd "$CHECKOUT"`, replace(t, helmInstall, "-n aloft", "-n "+namespace+" --values ~/values.yaml"))

	// Others on the lab's network may have the usual port.
	notes = replace(t, notes, " 46580:", " 46571:", "127.0.0.1:46580", "127.0.0.1:46571")
	s.sh(block(t, notes, "rollout status") + " --timeout 3m")
	forward := s.ProgramUntil(t.Context(), "bash", "-c", "exec "+block(t, notes, "port-forward"))
	if err := forward.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = forward.Wait() })
	testenv.Eventually(t, time.Minute, func() error { return s.Program("bash", "-c", ": </dev/tcp/127.0.0.1/46571").Run() })
	s.sh(block(t, notes, "api login"))
	testenv.Match(t, s.train("k8s"), "Kubernetes", "!"+compiling)
	testenv.Match(t, s.lab.Kubectl("get", "events", "-n", namespace+"-tasks"), "Started.*demo")
}

// buildImage leaves the image in the shared folder as image.tar, and its program in from-image.
func (m *machine) buildImage(t *testing.T) {
	testenv.NeedPrograms(t, "dpkg-scanpackages", "jq", "runc")
	m.asRoot(t, "mkdir /mnt/debs; cd /mnt/debs; cp "+filepath.Dir(testenv.Mirror(t))+"/debs/*.deb .; dpkg-scanpackages . >Packages")
	host := sshhost.NewNetwork(t).AddHost(sshhost.Options{Docker: []string{image}})
	runc := filepath.Join(host.Path("bin"), "runc")
	if err := os.WriteFile(runc, []byte(withShared), 0o755); err != nil {
		t.Fatal(err)
	}
	build, _, _ := strings.Cut(block(t, read(t, deploying), "docker build"), " && docker push")
	for _, script := range []string{standIns, "cd /mnt/clone; " + build} {
		cmd := host.Command(script)
		cmd.Env = append(cmd.Env, m.vars.List()...)
		result := testenv.Capture(t, cmd)
		t.Log(result.Output())
		if result.Code != 0 {
			t.Fatalf("%s\nexited with %d", script, result.Code)
		}
	}
	if err := os.Remove(runc); err != nil {
		t.Fatal(err)
	}

	// With no arguments, the image serves.
	host.Must("docker run --detach --name server --network host " + serverImage)
	testenv.Eventually(t, time.Minute, func() error { return host.Command("curl -f http://127.0.0.1:46580/api/v1/health").Run() })
	testenv.Match(t, host.Must("docker exec server sh -c 'id -u; aloft --version; command -v ssh'"), "^10001$", m.commit, "/ssh$")
	host.Must("mkdir /mnt/from-image; docker cp server:/usr/local/bin/aloft /mnt/from-image; docker save -o /mnt/image.tar " + serverImage)
}
