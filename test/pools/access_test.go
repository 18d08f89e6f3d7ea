package pools_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

func TestSSHConfigAgentAndJumpHost(t *testing.T) {
	network, user := lab(t, sshhost.Options{}, sshhost.Options{})
	jump, inner := network.Hosts[0], network.Hosts[1]

	// The key is only in the agent, and the inner host only in reach of the jump host.
	user.Vars["SSH_AUTH_SOCK"] = filepath.Join(t.TempDir(), "a")
	agent := user.Program("ssh-agent", "-D", "-a", user.Vars["SSH_AUTH_SOCK"])
	if err := agent.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		user.Must("down", "-ay")
		_, _ = agent.Process.Kill(), agent.Wait()
	})
	testenv.Eventually(t, patience, func() error { return user.Program("ssh-add", network.Key).Run() })
	included := user.Write("~/.ssh/more", fmt.Sprintf("Host gate\n HostName 127.0.0.1\n Port %d\n User %s\n", jump.Port, sshhost.Login))
	user.Write("~/.ssh/config", fmt.Sprintf(`Include %s
Host gpu-*
  HostName %s
  ProxyJump gate
  RequestTTY force
  RemoteCommand tmux attach
Match originalhost gpu-7
  User %s
Host *
  UserKnownHostsFile %s/.ssh/known_hosts
`, included, inner.IP, sshhost.OtherLogin, user.Home))
	user.Write("~/.sky/ssh_node_pools.yaml", "lab:\n  user: nobody\n  hosts: [gpu-7]\n")

	want(t, user.Must("check", "ssh"), `gpu-7: \d+ CPUs.*entry in the ssh config is used`)
	want(t, user.Must(launch("a", `echo $(id -un) on $(uname -n) [$SSH_AUTH_SOCK]`)...), sshhost.OtherLogin+` on host2 \[\]`)
}

func TestHostKeys(t *testing.T) {
	network, user := lab(t, sshhost.Options{})
	host := network.Hosts[0]
	user.Must(launch("a", "true")...)

	host.ChangeHostKey()
	host.Reboot()
	config, err := os.ReadFile(filepath.Join(user.Home, ".ssh", "config"))
	if err != nil {
		t.Fatal(err)
	}
	lax := string(config) + "  StrictHostKeyChecking no\n"
	user.Write("~/.ssh/config", lax)
	fails(t, user, []string{"exec", "a", "true"}, "host key has changed")
	user.Write("~/.ssh/config", string(config))
	fix := want(t, fails(t, user, []string{"exec", "a", "true"}), "host key has changed.* run `(ssh-keygen -R [^`]+)`")
	fails(t, user, []string{"down", "-y", "a"}, "host key has changed")
	if out, err := user.Program("sh", "-c", fix).CombinedOutput(); err != nil {
		t.Fatalf("the advice %s failed: %s", fix, out)
	}
	fails(t, user, launch("b", "true"), "host1: its host key is not in known_hosts; run `ssh ")

	user.Write("~/.ssh/config", lax)
	want(t, user.Must("exec", "a", "echo back"), "back$")
}

func TestWrongKeyGetsNothing(t *testing.T) {
	network, user := lab(t, sshhost.Options{})
	wrong := filepath.Join(user.Dir, "wrong")
	if err := user.Program("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", wrong).Run(); err != nil {
		t.Fatal(err)
	}
	network.Key = wrong
	network.Admit(user)
	fails(t, user, launch("a", "true"), `host1: the login was refused \(.*Permission denied.*ssh-add`)
}

func TestOddLoginShells(t *testing.T) {
	for shell, rc := range map[string]string{"tcsh": ".cshrc", "fish": ".config/fish/config.fish"} {
		t.Run(shell, func(t *testing.T) {
			testenv.NeedPrograms(t, shell)
			path, _ := exec.LookPath(shell)
			network, user := lab(t, sshhost.Options{Shell: path})
			network.Hosts[0].Must(fmt.Sprintf(`cd /home/%s; mkdir -p .config/fish; echo "printf 'Welcome, and no newline'" >%s; chown -R %[1]s .`,
				sshhost.Login, rc))
			want(t, user.Must(launch("a", `echo 'a!b\\c' "$((6*7))"`)...), `a!b\\\\c 42$`)
		})
	}
}

// A client that reaches a host directly talks to the agent without ssh.
func TestDirectRoute(t *testing.T) {
	network, user := lab(t, sshhost.Options{})
	run := func(args ...string) string {
		t.Helper()
		result := testenv.Capture(t, network.Enter(user.Command(args...)))
		if result.Code != 0 {
			t.Fatalf("aloft %q: %s", args, result.Output())
		}
		return result.Stdout
	}
	user.Write("~/.sky/ssh_node_pools.yaml", fmt.Sprintf("lab:\n  identity_file: %s\n  hosts:\n    - {ip: %s, user: root}\n",
		network.Key, network.Hosts[0].IP))
	defer run("down", "-ay")
	want(t, run(launch("a", "id -un")...), "root$")

	path := user.Vars["PATH"]
	user.Vars["PATH"] = t.TempDir()
	want(t, run("exec", "a", "echo direct"), "direct$")
	user.Vars["PATH"] = path

	network.Hosts[0].Reboot()
	want(t, run("exec", "a", "echo through sshd"), "through sshd$")
}

func TestUpAndDown(t *testing.T) {
	network, user := lab(t, sshhost.Options{Cron: true, GPUs: []string{h100, h100, "NVIDIA L4"}}, sshhost.Options{})
	own := user.Write("~/.aloft/ssh_node_pools.yaml", "# mine\nold: {hosts: [host2]}\n")
	file := user.Write("new.yaml", "\ufeffnew:\r\n  password: hunter2\r\n  hosts: [host1, host2]\r\n")

	out := user.Must("ssh", "up", "-f", file)
	want(t, out, `host1: \d+ CPUs, \d+ GB, 2 × H100 and 1 × L4; no containers, as docker[^;]*$`,
		"host2: .*no GPU.*install cron or run `loginctl enable-linger`", "password is not used", "--infra ssh/new")
	saved, err := os.ReadFile(own)
	if err != nil || strings.Contains(out+string(saved), "hunter2") {
		t.Fatalf("the password was kept or shown (%v):\n%s%s", err, out, saved)
	}
	want(t, string(saved), "^# mine", "^old:", "^new:")

	user.Must("launch", "-y", "-c", "a", "--infra", "ssh/new", "--gpus", "L4", "true")
	fails(t, user, []string{"ssh", "down", "--infra", "new"}, `host1: it still has nodes of a \(tester\); .*aloft down`)
	user.Must("down", "-y", "a")
	user.Must("ssh", "down", "--infra", "new")
	for _, host := range network.Hosts {
		if left := host.Must("find /home -mindepth 2; find /var/tmp -type f"); left != "" {
			t.Errorf("%s still has %s", host.Name, left)
		}
	}
}

func TestRefusals(t *testing.T) {
	_, user := lab(t, sshhost.Options{})
	user.Write("abs.yaml", "file_mounts:\n  /srv/data: .\nrun: 'true'\n")
	for pattern, args := range map[string][]string{
		`no node pool named "lob"; the pools are: lab`:     {"--infra", "ssh/lob", "true"},
		"lab is not in ssh.allowed_node_pools":             {"--config", "ssh.allowed_node_pools=[other]", "true"},
		"cannot honour the config key ssh.pod_config":      {"--config", "ssh.pod_config.spec.hostPID=true", "true"},
		"cannot honour resources.use_spot":                 {"--use-spot", "true"},
		"each of 2 nodes needs a host of its own.* has 1 ": {"--num-nodes", "2", "true"},
		"needs 1 × H100, but host1 has no GPU":             {"--gpus", "H100", "true"},
		"host1: image_id needs docker":                     {"--image-id", "docker:lab.test/bash:1", "true"},
		"cannot honour --gpus in docker.run_options":       {"--image-id", "docker:x", "--config", "docker.run_options=--gpus all", "true"},
		"writing in /srv/data needs root":                  {"abs.yaml"},
	} {
		fails(t, user, launch("a", args...), pattern)
	}
}
