package sshhost

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // boot.sh
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

//go:embed boot.sh
var bootScript string

// Options describes a host. The zero value has only sshd.
type Options struct {
	// Cron runs cron.
	Cron bool
	// Docker runs dockerd, which Login may use, with these images of the lab loaded.
	Docker []string
	// Login and Key, a line of authorized_keys, replace the usual first account and the network's key.
	Login, Key string
	// Shell is the path of the accounts' login shell.
	Shell string
	// GPUs are product names. Scripts stand in for NVIDIA's driver and container hook.
	GPUs []string
	// HomesOf is a host whose /home this one shares, as over NFS.
	HomesOf *Host
	// Delay is added to each round trip through Port.
	Delay time.Duration
}

// Host is a machine. Its files, but for those in /run, last across reboots.
type Host struct {
	// Uplink carries what is sent to the host's sshd from outside the network.
	Uplink testenv.Wire

	// Name is its host name: host1, host2 and so on.
	Name string
	// IP is its address on the network. Port, on this machine's loopback, leads to its sshd.
	IP   string
	Port int

	network   *Network
	options   Options
	number    int
	publicKey string
	// disk is the folder that holds its files, and cgroup the one its containers go under.
	disk, cgroup string
	space        *namespaces
	cut          atomic.Bool
}

// AddHost boots a host, which is turned off when the test ends.
func (n *Network) AddHost(options Options) *Host {
	t, number := n.t, len(n.Hosts)+1
	t.Helper()
	if options.Cron {
		testenv.NeedPrograms(t, "cron", "crontab")
	}
	if options.Docker != nil {
		testenv.NeedPrograms(t, "dockerd", "docker")
	}
	h := &Host{
		Name: "host" + strconv.Itoa(number), IP: address(10 + number),
		network: n, options: options, number: number, cgroup: "aloft-test-" + rand.Text(),
	}
	h.disk = filepath.Join(n.dir, h.Name)
	must(t, os.MkdirAll(filepath.Join(h.disk, "bin"), 0o755))
	h.ChangeHostKey()
	h.addGPUs()
	h.Port = h.forward()
	n.atEnd = append(n.atEnd, func() {
		h.PowerOff()
		h.removeCgroups()
	})
	h.PowerOn()
	for _, image := range options.Docker {
		archive, err := os.Open("/var/lib/kubelab/images/" + strings.NewReplacer("/", "_", ":", "_").Replace(image) + ".tar")
		testenv.Need(t, err == nil, "run `lab/kubelab up`, which builds the image "+image)
		load := h.Command("docker load")
		load.Stdin = archive
		h.mustRun(load)
		must(t, archive.Close())
	}
	n.Hosts = append(n.Hosts, h)
	return h
}

// ChangeHostKey gives sshd a new key, from the next boot on.
func (h *Host) ChangeHostKey() {
	h.publicKey = writeKey(h.network.t, filepath.Join(h.disk, "host_key"))
}

// KnownHostsLine vouches for the host at its Port and at its IP.
func (h *Host) KnownHostsLine() string {
	return fmt.Sprintf("[127.0.0.1]:%d,%s %s", h.Port, h.IP, h.publicKey)
}

func (h *Host) addGPUs() {
	if len(h.options.GPUs) == 0 {
		return
	}
	testenv.WriteDriver(h.network.t, h.disk, h.options.GPUs...)
	must(h.network.t, os.WriteFile(filepath.Join(h.disk, "bin", "nvidia-container-runtime-hook"), []byte(containerHook), 0o755))
}

// containerHook copies the host's driver into the container that it is told of.
const containerHook = `#!/bin/sh -e
PATH=/usr/bin:/bin
bundle=$(sed 's/.*"bundle":"\([^"]*\)".*/\1/')
to=$(sed 's/.*"root":{"path":"\([^"]*\)".*/\1/' "$bundle/config.json")/usr/local/nvidia
mkdir -p "$to/bin"
cp /run/disk/bin/nvidia-smi "$to/bin"
cp -r /run/disk/lib64 "$to"
`

// PowerOn boots a host that is off, and returns once its services answer.
func (h *Host) PowerOn() {
	t, homes := h.network.t, cmp.Or(h.options.HomesOf, h)
	t.Helper()
	h.space = start(t, []string{"--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"}, bootScript,
		"name="+h.Name, "disk="+h.disk, "homes="+filepath.Join(homes.disk, "home"), "logins="+cmp.Or(h.options.Login, Login)+" "+OtherLogin,
		"shell="+cmp.Or(h.options.Shell, "/bin/bash"), "key="+cmp.Or(h.options.Key, h.network.publicKey), "cgroup="+h.cgroup,
		"cron="+strconv.FormatBool(h.options.Cron), "docker="+strconv.FormatBool(h.options.Docker != nil))
	// A search for its address that began while it was off would still fail, and take the next connection with it.
	h.mustRun(h.network.Enter(exec.CommandContext(context.Background(), "sh", "-ec", fmt.Sprintf(`
ip link add %[1]s master switch up type veth peer name eth0 address 02:00:00:00:00:%02[2]x netns %[3]d
nsenter --target %[3]d --net sh -ec 'ip address add %[4]s/24 dev eth0; ip link set eth0 up'
ip neighbour replace %[4]s lladdr 02:00:00:00:00:%02[2]x nud reachable dev switch`,
		h.Name, h.number, h.space.cmd.Process.Pid, h.IP))))
}

// PowerOff kills all that runs on the host, at once.
func (h *Host) PowerOff() {
	if h.space == nil {
		return
	}
	// The kernel keeps the network of a dead host for a while, and with it the address.
	hold, _ := os.Open(h.space.path("net"))
	defer hold.Close()
	h.space.stop()
	h.space = nil
	h.mustRun(h.network.Enter(exec.CommandContext(context.Background(), "ip", "link", "delete", h.Name)))
}

// Path is where this machine finds a folder of the host's own: bin, which is on the PATH of logins, tmp or var/tmp.
func (h *Host) Path(name string) string { return filepath.Join(h.disk, name) }

// Reboot is PowerOff and PowerOn.
func (h *Host) Reboot() {
	h.PowerOff()
	h.PowerOn()
}

// Cut makes Port accept new connections and never answer them, as behind a firewall, or mends that.
func (h *Host) Cut(cut bool) { h.cut.Store(cut) }

// Command prepares a shell script to run on the host as root, not through sshd.
func (h *Host) Command(script string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), "nsenter", "--target", strconv.Itoa(h.space.cmd.Process.Pid),
		"--net", "--mount", "--uts", "--ipc", "--pid="+h.space.path("pid_for_children"), "timeout", "300", "sh", "-ec", script)
	cmd.Env = []string{"PATH=" + systemPath, "HOME=/root"}
	return cmd
}

// Must runs a Command that must succeed, and returns its output, trimmed.
func (h *Host) Must(script string) string {
	h.network.t.Helper()
	return h.mustRun(h.Command(script))
}

func (h *Host) mustRun(cmd *exec.Cmd) string {
	h.network.t.Helper()
	result := testenv.Capture(h.network.t, cmd)
	if result.Code != 0 {
		h.network.t.Fatalf("%s: %q exited with %d:\n%s", h.Name, cmd.Args, result.Code, result.Output())
	}
	return strings.TrimSpace(result.Stdout)
}

// Leftovers lists all that the host has of clusters whose cloud names hold the
// text: files, processes, claims, containers, and entries for cron and systemd.
func (h *Host) Leftovers(cluster string) []string {
	if h.space == nil {
		return nil
	}
	const script = `set +e
ls -d /home/*/.aloft-hosts/$(uname -n)-*/nodes/* /home/*/.config/systemd/user/aloft-* /home/*/.config/systemd/user/*/aloft-*
ps -e -ww -o args= | grep '^[^ ]*[a]loft-agent ' | grep -v ' host-'
grep -h '' /var/tmp/aloft-claims/*.claim
grep -h aloft /var/spool/cron/crontabs/*
[ -S /run/docker.sock ] && docker ps --all --format 'container {{.Names}}'
exit 0`
	lines := strings.Split(h.Must(script), "\n")
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" || !strings.Contains(line, cluster) })
}

func (h *Host) removeCgroups() {
	tops, _ := filepath.Glob("/sys/fs/cgroup/*/" + h.cgroup)
	var dirs []string
	for _, top := range append(tops, "/sys/fs/cgroup/"+h.cgroup) {
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	for _, dir := range slices.Backward(dirs) {
		_ = os.Remove(dir) // an empty cgroup does no harm
	}
}
