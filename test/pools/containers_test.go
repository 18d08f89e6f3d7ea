package pools_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

const busybox = "lab.test/busybox:1"

// derive makes an image from busybox with some Dockerfile instructions, once a script has run in it.
func derive(host *sshhost.Host, name, script string, instructions ...string) {
	commit := "docker commit"
	for _, instruction := range instructions {
		commit += " --change '" + instruction + "'"
	}
	host.Must(fmt.Sprintf("docker run --network none --name base %s sh -c '%s'; %s base %s; docker rm base", busybox, script, commit, name))
}

func TestContainers(t *testing.T) {
	network, user := lab(t, sshhost.Options{Cron: true, Docker: []string{busybox}, GPUs: []string{h100, h100, h100}})
	host := network.Hosts[0]

	t.Run("an image with its own user, entrypoint and variables", func(t *testing.T) {
		derive(host, "odd:1", "mkdir -p /srv", "USER 4321", `ENTRYPOINT ["false"]`, `ENV ODD="a b=c=d"`)
		host.Must("mkdir /home/ada/data; echo from the host >/home/ada/data/note")
		user.Write("files/one", "mounted")
		user.Write("odd.yaml", `
resources: {image_id: "docker:odd:1"}
file_mounts: {/new/folder: files, /srv/file: files/one}
config:
  docker:
    run_options: ["-v ~/data:/data:ro", "-e 'SPACED=x y'", --network=host]
run: echo "$(id -u) [$ODD] [$SPACED] [$NVIDIA_VISIBLE_DEVICES] $(cat /data/note /new/folder/one /srv/file | xargs)"
`)
		want(t, user.Must(launch("odd", "odd.yaml")...), `4321 \[a b=c=d\] \[x y\] \[void\] from the host mountedmounted$`)
		want(t, user.Must("ssh", "odd", `echo "$(id -u) $ODD"; ip address`), "^4321 a b=c=d$", host.IP)
		user.Must(launch("odd", "odd.yaml")...)
		fails(t, user, launch("odd", "odd.yaml", "--config", "docker.run_options=--init"),
			"cannot honour docker.run_options: .* made with others")
		user.Must("down", "-y", "odd")
		wantNothingOf(t, network, "")
	})

	t.Run("GPUs are shared with nodes outside containers", func(t *testing.T) {
		want(t, user.Must(launch("bare", "--gpus", "H100", "echo has $CUDA_VISIBLE_DEVICES")...), "has 0$")
		out := user.Must(launch("boxed", "--gpus", "H100:2", "--image-id",
			"docker:"+busybox, "echo has $NVIDIA_VISIBLE_DEVICES as $CUDA_VISIBLE_DEVICES")...)
		want(t, out, "has 1,2 as 0,1$")
		user.Must("down", "-ay")
	})

	t.Run("a container that mounts no bucket has no privileges", func(t *testing.T) {
		user.Must(launch("plain", "--image-id", "docker:"+busybox)...)
		const privileges = "{{.HostConfig.CapAdd}} {{.HostConfig.SecurityOpt}} {{.HostConfig.Devices}}"
		want(t, host.Must("docker inspect --format '"+privileges+"' $(docker ps -q)"), `^\[\] \[\] \[\]$`)
		want(t, user.Must("exec", "plain", "mount -t tmpfs none /tmp || echo may not mount"), `\) may not mount$`)
		user.Must("down", "-ay")
	})

	t.Run("a container comes back after a crash and a reboot", func(t *testing.T) {
		user.Must(launch("back", "--image-id", "docker:"+busybox, "echo kept >file")...)
		host.Must("docker kill $(docker ps -q)")
		awaitProcess(t, host, agentProcess)
		host.Reboot()
		awaitProcess(t, host, agentProcess)
		want(t, user.Must("exec", "back", "cat file"), "kept$")
		user.Must("down", "-ay")
	})

	t.Run("failures name their cause and leave nothing", func(t *testing.T) {
		derive(host, "shless:1", "rm -f /bin/sh /usr/bin/sh /bin/bash")
		fails(t, user, launch("a", "--image-id", "docker:shless:1", "true"), "the image has no sh")
		fails(t, user, launch("a", "--image-id", "docker:"+busybox, "--config", "docker.run_options=--bogus", "true"),
			"unknown flag: --bogus.*docker.run_options")
		fails(t, user, launch("a", "--image-id", "docker:"+busybox, "--config", "docker.run_options=-e GOMEMLIMIT=x", "true"),
			"exited with code 2; its last output: ")
		wantNothingOf(t, network, "")
	})

	t.Run("a private registry", func(t *testing.T) { privateRegistry(t, network, user) })
}

func privateRegistry(t *testing.T, network *sshhost.Network, user *testenv.User) {
	testenv.NeedPrograms(t, "docker-registry")
	const server, password = "127.0.0.1:5000", "s3cret:m4rker"
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	host := network.Hosts[0]
	derive(host, server+"/team/private:1", "echo private >/proof")
	host.Must(fmt.Sprintf(`mkdir /run/registry; cd /run/registry
echo 'puller:%s' >htpasswd
echo '{version: 0.1, storage: {inmemory: {}}, http: {addr: "%s"}, auth: {htpasswd: {realm: test, path: htpasswd}}}' >config.yml
setsid docker-registry serve config.yml >log 2>&1 &
until echo '%s' | docker --config client login -u puller --password-stdin %[2]s; do sleep 0.1; done
docker --config client push %[2]s/team/private:1
docker rmi %[2]s/team/private:1
cat >/run/disk/bin/docker <<END
#!/bin/sh
echo "\$* \$(env)" >>/tmp/docker-calls
exec $(command -v docker) "\$@"
END
chmod +x /run/disk/bin/docker`, hash, server, password))

	user.Write("private.yaml", `
resources: {image_id: "docker:team/private:1"}
secrets: {SKYPILOT_DOCKER_USERNAME: puller, SKYPILOT_DOCKER_SERVER: "`+server+`", SKYPILOT_DOCKER_PASSWORD: null}
run: cat /proof
`)
	fails(t, user, launch("p", "--image-id", "docker:"+server+"/team/private:1", "true"), "no basic auth", "SKYPILOT_DOCKER_PASSWORD")
	fails(t, user, launch("p", "private.yaml", "--secret", "SKYPILOT_DOCKER_PASSWORD=wrong"), "unauthorized")
	shown := user.Must(launch("p", "private.yaml", "--secret", "SKYPILOT_DOCKER_PASSWORD="+password)...)
	want(t, shown, `\) private$`)

	want(t, host.Must("cat /tmp/docker-calls"), "^pull ")
	search := fmt.Sprintf(`grep -rlF -e '%s' -e "$(printf %%s 'puller:%[1]s' | base64)" `, password)
	onClient, _ := user.Program("sh", "-c", search+".  ~").Output()
	if found := host.Must(search+"/home /tmp /var/tmp || true") + string(onClient); found != "" ||
		strings.Contains(shown+user.Must("status", "-v"), password) {
		t.Errorf("the password was shown, or is in: %s", found)
	}
}
