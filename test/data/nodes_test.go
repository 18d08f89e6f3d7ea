package data_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
	"github.com/aloft-run/aloft/internal/testenv/stores"
)

// debian runs as user 1000, and has neither rclone nor fusermount.
const debian = "lab.test/debian-python:1"

// as is another user of the same store, who has no rclone and a mirror to get one from.
func (u tenant) as(other *testenv.User, cluster *testenv.Cluster) tenant {
	channel := filepath.Join(testenv.Mirror(u.t), "conda")
	mamba, _ := os.ReadFile(filepath.Join(channel, "micromamba"))
	image, _, _ := testenv.Images()
	other.Vars = other.Vars.With(u.store.Vars)
	other.Write(".sky.yaml", fmt.Sprintf(`
tools: {conda_channel: %q, micromamba_url: "%[1]s/micromamba#sha256=%x"}
kubernetes: {fuse_image: %q, fuse_namespace: %s-fuse}`,
		serve(u.t, http.FileServer(http.Dir(channel))), sha256.Sum256(mamba), image, cluster.Namespace))
	return tenant{user{other, u.t}, u.store}
}

func checkpointOutlivesPod(base tenant) {
	cluster := testenv.Kubernetes(base.t)
	base.t.Cleanup(func() {
		cluster.Kubectl("delete", "namespace", cluster.Namespace+"-fuse", "--wait=false", "--ignore-not-found")
	})
	admin, u := base.as(cluster.NewUser(debian), cluster), base.as(cluster.NewLimitedUser(debian), cluster)
	write := `
file_mounts: {/ckpt: {name: checkpoints, mode: MOUNT_CACHED}}
run: echo "step 7 as $(id -u) $(grep CapEff /proc/self/status)" >/ckpt/latest`
	u.has(u.fails(u.launch("first", write)...),
		"has no FUSE helper.*administrator to run `aloft storage enable-mounts`. `mode: COPY` needs no mount")
	if left := cluster.Leftovers(); len(left) > 0 {
		u.t.Errorf("a launch that could not mount made %v", left)
	}

	u.has(admin.fails("storage", "enable-mounts", "--config", "kubernetes.fuse_namespace="+cluster.Namespace),
		"refuses the pods of its FUSE helper .*PodSecurity")
	cluster.Kubectl("delete", "daemonsets,configmaps,roles,rolebindings", "-l", "aloft.run/fuse")
	admin.Must("storage", "enable-mounts")
	u.Must(u.launch("first", write)...)
	if pod := cluster.Kubectl("get", "pods,configmaps,secrets", "-o", "yaml"); strings.Contains(pod, stores.Secret) ||
		strings.Contains(pod, "hostPath") {
		u.t.Errorf("the pod has a key or a host path:\n%s", pod)
	}
	// The helper also clears away the mount of an rclone that has died.
	u.Must("exec", "first", `kill -9 $(sed 's/.*"pid":\([0-9]*\).*/\1/' /.aloft/mounts/*/mount.json); sleep 0.2`)
	u.has(u.Must("exec", "first", "cat /ckpt/latest; grep -c /ckpt.*rclone /proc/mounts"), `step 7.*\) 1$`)
	u.Must("down", "-y", "first")

	u.has(u.Must(u.launch("second", `
file_mounts: {/ckpt: {source: s3://checkpoints}, /opt/latest: s3://checkpoints/latest}
run: cmp /ckpt/latest /opt/latest && cat /ckpt/latest`)...), `\) step 7 as 1000 CapEff:\s+0+$`)
}

func podsUseOwnIdentity(base tenant) {
	cluster := testenv.Kubernetes(base.t)
	base.t.Cleanup(func() {
		cluster.Kubectl("delete", "namespace", cluster.Namespace+"-fuse", "--wait=false", "--ignore-not-found")
	})
	u := base.as(cluster.NewUser(debian), cluster)
	u.put("by-identity/file", "read by identity")
	cluster.Kubectl("create", "serviceaccount", "trainer")
	// The variables stand for those that a cloud's webhook gives the pods of such an account.
	u.has(u.Must(u.launch("c", fmt.Sprintf(`
config:
  kubernetes:
    remote_identity: trainer
    pod_config: {spec: {containers: [{env: [{name: AWS_ACCESS_KEY_ID, value: %s}, {name: AWS_SECRET_ACCESS_KEY, value: %s}]}]}}
file_mounts: {/data: {source: s3://by-identity}}
run: cat /data/file; echo; echo "keys $(cat /.aloft/mounts/*/{*.json,*.conf} | grep -c $AWS_SECRET_ACCESS_KEY)"`,
		stores.KeyID, stores.Secret))...),
		"Installing the privileged DaemonSet", `\) read by identity`, `\) keys 0`)
}

func hostsMount(base tenant) {
	t := base.t
	network := sshhost.NewNetwork(t)
	host := network.AddHost(sshhost.Options{Docker: []string{"lab.test/nonroot:1"}})
	u := tenant{user{network.NewUser(t), t}, base.store}
	u.store.Admit(u.User)
	u.put("on-hosts/file", "found")

	supply := host.Command("mkdir -p /run/disk/bin; cat >/run/disk/bin/rclone; chmod 755 /run/disk/bin/rclone")
	var err error
	if supply.Stdin, err = os.Open(stores.Rclone(t)); err != nil || supply.Run() != nil {
		t.Fatal("copying rclone to the host: ", err)
	}
	// The host has no way out, so the store is put on loopback both here and there.
	target, _ := url.Parse(u.store.URL)
	near := httptest.NewServer(httputil.NewSingleHostReverseProxy(target))
	t.Cleanup(near.Close)
	u.Vars["AWS_ENDPOINT_URL"] = near.URL
	address := near.Listener.Addr().String()
	_, port, _ := strings.Cut(address, ":")
	tunnel := func() {
		cmd := u.Program("ssh", "-F", filepath.Join(u.Home, ".ssh", "config"), "-N", "-R", port+":"+address, host.Name)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		testenv.Eventually(t, time.Minute, func() error { return host.Command("ss -ltn | grep -q :" + port).Run() })
	}
	tunnel()

	const mount = "file_mounts: {~/data: {source: s3://on-hosts}}\n"
	const read = `echo "$(cat ~/data/file) as $(id -u)"`
	u.has(u.Must(u.launch("bare", mount+"run: "+read, "--infra", "ssh/lab")...), "found as 2001")
	u.has(u.Must(u.launch("boxed", mount+`config: {docker: {run_options: ["-v /run/disk/bin/rclone:/bin/rclone"]}}`+"\nrun: "+read,
		"--infra", "ssh/lab", "--image-id", "docker:lab.test/nonroot:1")...), "found as 1000")
	host.Reboot()
	tunnel()
	u.has(u.Must("exec", "bare", read)+u.Must("exec", "boxed", read), "found as 2001.*found as 1000")
	u.Must("down", "-ay")
	if left := host.Must("(cat /proc/mounts; ps -e -o comm=; ls /tmp) | grep -e rclone -e aloft-bucket || true"); left != "" {
		t.Errorf("the host still has %s", left)
	}
	u.has(u.rclone("cat", "store:on-hosts"), "found")
}
