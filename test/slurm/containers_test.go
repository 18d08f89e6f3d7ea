package slurm_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// busyboxImage is an image as `docker save` writes it.
func busyboxImage(t *testing.T) string {
	busybox, err := os.ReadFile("/bin/busybox")
	var layer, image bytes.Buffer
	add := func(to *tar.Writer, header tar.Header, content string) {
		header.Mode, header.Size = 0o755, int64(len(content))
		err = errors.Join(err, to.WriteHeader(&header))
		_, _ = to.Write([]byte(content))
	}
	files := tar.NewWriter(&layer)
	for _, folder := range []string{"bin", "etc", "tmp"} {
		add(files, tar.Header{Typeflag: tar.TypeDir, Name: folder}, "")
	}
	add(files, tar.Header{Name: "bin/busybox"}, string(busybox))
	add(files, tar.Header{Name: "etc/image"}, "the test's image\n")
	add(files, tar.Header{Name: "etc/passwd"}, "root:x:0:0::/root:/bin/sh\n")
	for _, program := range []string{"sh", "cat", "id", "sleep"} {
		add(files, tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + program, Linkname: "busybox"}, "")
	}
	err = errors.Join(err, files.Close())

	parts := tar.NewWriter(&image)
	add(parts, tar.Header{Name: "layer.tar"}, layer.String())
	add(parts, tar.Header{Name: "config.json"}, fmt.Sprintf(`{"architecture": "amd64", "os": "linux",
"config": {"Env": ["PATH=/bin", "FROM_IMAGE=a b"], "Entrypoint": ["/absent"]}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`,
		sha256.Sum256(layer.Bytes())))
	add(parts, tar.Header{Name: "manifest.json"}, `[{"Config": "config.json", "Layers": ["layer.tar"]}]`)
	if err = errors.Join(err, parts.Close()); err != nil {
		t.Fatal(err)
	}
	return image.String()
}

func TestRealContainers(t *testing.T) {
	t.Parallel()
	for _, runtime := range []string{"apptainer", "podman"} {
		t.Run(runtime, func(t *testing.T) {
			account := newAccount(t)
			user := account.NewUser()
			account.Write(".profile", "PATH=$PATH:"+filepath.Dir(testenv.Server(t, "apptainer", "apptainer"))+"\n")
			account.Write(".config/containers/storage.conf", "[storage]\ndriver = 'vfs'\n")
			image := account.Write("image.tar", busyboxImage(t))
			user.Write("~/.sky/config.yaml", "slurm: {container_runtime: "+runtime+"}")
			user.Write("task.yaml", `
resources: {infra: slurm/lab/short, image_id: "docker:`+image+`"}
setup: echo installed >/etc/program
run: echo "$(cat /etc/image), $FROM_IMAGE, $(cat /etc/program), as $(id -u)" >"$ALOFT_LOGIN_HOME/result"`)
			user.Must("launch", "-y", "-c", "dev", "task.yaml")
			if got := account.Run("cat result"); got != "the test's image, a b, installed, as 0" {
				t.Errorf("the job wrote %q", got)
			}
			user.Must("autostop", "-y", "dev", "-i", "0", "--down")
			await(t, "dev is gone: autodown", func() string { return user.Run("status", "--refresh").Output() })
			refused(t, user, `could not start its container: .*absent.tar`, "launch", "-y", "--image-id", "docker:/absent.tar", "task.yaml")
		})
	}
}

// pyxis plays the plugin: it takes its flags out, and runs the step with the real srun and no container.
const pyxis = `#!/bin/bash
[[ $1 != --help ]] || echo '      --container-image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH  [pyxis] the image to use'
for word; do
  shift
  case $word in --container-* | --no-container-*) echo "$word" >>~/pyxis.$SLURMD_NODENAME ;; *) set -- "$@" "$word" ;; esac
done
exec /usr/bin/srun "$@"
`

func TestPyxisIsPreferred(t *testing.T) {
	account := newAccount(t)
	user := account.NewUser()
	account.Write("bin/srun", pyxis)
	account.Write(".profile", "PATH=~/bin:$PATH\n")
	account.Write(".bashrc", ". ~/.profile\n")
	launch := slices.Clip(strings.Fields("launch -y --infra slurm/lab/short --num-nodes 2 --image-id docker:registry.test/nvidia/pytorch:25"))
	refused(t, user, `cannot honour SKYPILOT_DOCKER_PASSWORD`, append(launch, "--secret", "SKYPILOT_DOCKER_PASSWORD=hidden-word",
		"--secret", "SKYPILOT_DOCKER_USERNAME=someone", "--secret", "SKYPILOT_DOCKER_SERVER=registry.test", "true")...)
	testenv.Match(t, user.Must(append(launch, `echo "rank $SKYPILOT_NODE_RANK [$SLURM_PROCID]"`)...), `rank 1 \[\]$`)
	testenv.Match(t, account.Run("echo $(cat pyxis.node2)"), `^--container-image=registry.test#nvidia/pytorch:25 `+
		`--container-mounts=/tmp/aloft-\S+:/tmp/aloft-\S+,/home/user\d+:/home/user\d+ --container-writable --container-remap-root `+
		`--no-container-mount-home$`)
}
