// Package sshhost gives tests machines to log in to: real sshd, cron and dockerd,
// each host in namespaces of its own, on a network that has no way out.
//
// Nothing has a name on this machine, so any number of tests can run at once,
// and everything ends when the test's process does, however that ends.
package sshhost

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/testenv"
)

// The accounts on every host. Both are unprivileged; root can log in too.
const (
	Login      = "ada"
	OtherLogin = "bea"
)

// Network is a switch with hosts on it. Add the hosts from one goroutine.
type Network struct {
	// Key is the path of a private key that opens every account on every host.
	Key   string
	Hosts []*Host

	t         testing.TB
	dir       string
	publicKey string
	// space holds the switch, which is at address 1.
	space *namespaces
	// atEnd turns the hosts off. It runs after the cleanup of any user, whenever a host was added.
	atEnd []func()
}

// NewNetwork makes a network with no hosts. It skips the test, or in CI fails it, unless it runs as root on Linux.
func NewNetwork(t testing.TB) *Network {
	t.Helper()
	testenv.Need(t, runtime.GOOS == "linux" && os.Getuid() == 0, "test hosts need root on Linux")
	testenv.NeedPrograms(t, "sshd", "ssh", "ip", "unshare", "nsenter")
	n := &Network{t: t, dir: t.TempDir()}
	n.Key = filepath.Join(n.dir, "key")
	n.publicKey = writeKey(t, n.Key)
	n.space = start(t, []string{"--net"}, `
ip link set lo up
ip link add switch type bridge
ip address add `+address(1)+`/24 dev switch
ip link set switch up`)
	t.Cleanup(func() {
		for _, end := range slices.Backward(n.atEnd) {
			end()
		}
		n.space.stop()
	})
	return n
}

// AtEnd runs a function when the test ends, after the cleanup of any user who was made after the network.
func (n *Network) AtEnd(end func()) { n.atEnd = append(n.atEnd, end) }

// address is in a range that is set aside for documentation, and is never routed.
func address(number int) string { return "192.0.2." + strconv.Itoa(number) }

// Enter makes a command run on the network, where it reaches each host at its IP.
func (n *Network) Enter(cmd *exec.Cmd) *exec.Cmd {
	nsenter, _ := exec.LookPath("nsenter") // NewNetwork has found it
	cmd.Args = append([]string{nsenter, "--net=" + n.space.path("net"), cmd.Path}, cmd.Args[1:]...)
	cmd.Path = nsenter
	return cmd
}

// Admit writes a user's ~/.ssh/config and known_hosts, so that each host's Name
// logs in to it as Login, through its port on loopback. It returns the config's
// path, which OpenSSH's own programs need as -F, since they ignore HOME.
func (n *Network) Admit(user *testenv.User) string {
	var config, known strings.Builder
	for _, h := range n.Hosts {
		fmt.Fprintf(&config, "Host %s\n  HostName 127.0.0.1\n  Port %d\n  User %s\n  IdentityFile %s\n", h.Name, h.Port, Login, n.Key)
		known.WriteString(h.KnownHostsLine())
	}
	fmt.Fprintf(&config, "Host *\n  UserKnownHostsFile %s\n", user.Write("~/.ssh/known_hosts", known.String()))
	return user.Write("~/.ssh/config", config.String())
}

// NewUser makes a user who is admitted to the hosts there are, and has them in a node pool named lab.
func (n *Network) NewUser(t testing.TB) *testenv.User {
	user := testenv.NewUser(t)
	n.Admit(user)
	var names []string
	for _, h := range n.Hosts {
		names = append(names, h.Name)
	}
	user.Write("~/.sky/ssh_node_pools.yaml", "lab:\n  hosts: ["+strings.Join(names, ", ")+"]\n")
	return user
}

// Leftovers is Host.Leftovers for every host.
func (n *Network) Leftovers(cluster string) []string {
	var left []string
	for _, h := range n.Hosts {
		left = append(left, h.Leftovers(cluster)...)
	}
	return left
}

// writeKey makes a key pair, and returns the public half as a line.
func writeKey(t testing.TB, path string) string {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	must(t, err)
	must(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
	key, err := ssh.NewPublicKey(public)
	must(t, err)
	return string(ssh.MarshalAuthorizedKey(key))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// namespaces last for as long as a shell in them waits on its standard input.
type namespaces struct {
	cmd   *exec.Cmd
	stdin io.Closer
}

// start runs a script in new namespaces, and returns when it has run.
func start(t testing.TB, unshare []string, script string, env ...string) *namespaces {
	t.Helper()
	cmd := exec.CommandContext(context.Background(), "unshare", append(unshare, "bash", "-ec", script+"\necho ready\nread -r")...)
	cmd.Env, cmd.Dir = append([]string{"PATH=" + systemPath}, env...), "/"
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		_, _ = stdin.Close(), cmd.Wait()
		t.Fatalf("setting up namespaces: %s%s", line, &stderr)
	}
	return &namespaces{cmd, stdin}
}

const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func (s *namespaces) path(kind string) string {
	return fmt.Sprintf("/proc/%d/ns/%s", s.cmd.Process.Pid, kind)
}

func (s *namespaces) stop() { _, _ = s.stdin.Close(), s.cmd.Wait() }
