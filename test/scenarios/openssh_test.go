package scenarios_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/net/proxy"

	"github.com/aloft-run/aloft/internal/testenv"
)

// usersConfig opens with a wildcard block that would break every option an entry forgot.
// It spares the hosts of a pool and Slurm's login host, which must still be reached.
const usersConfig = `Host * !host? !lab
  User somebody-else
  HostKeyAlgorithms rsa-sha2-512
  ProxyJump bastion.invalid
Host work
  HostName work.invalid
`

// openSSH is a user with a two-node cluster named dev, and the real OpenSSH programs.
type openSSH struct{ *testenv.User }

// command points the program at the scratch home, which OpenSSH would not look in.
func (o openSSH) command(program string, args ...string) *exec.Cmd {
	return o.Program(program, append([]string{"-F", filepath.Join(o.Home, ".ssh", "config")}, args...)...)
}

func (o openSSH) must(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	result := testenv.Capture(t, cmd)
	if result.Code != 0 {
		t.Fatalf("%q exited with %d: %s", cmd.Args, result.Code, result.Output())
	}
	return result.Stdout
}

func TestOpenSSH(t *testing.T) {
	testenv.NeedPrograms(t, "ssh", "scp", "sftp", "ssh-agent", "rsync", "setsid")
	onEveryProvider(t, func(t *testing.T, place target, user *testenv.User, launch []string) {
		o := openSSH{user}
		poolHosts, _ := os.ReadFile(filepath.Join(user.Home, ".ssh", "config"))
		usersConfig := usersConfig + string(poolHosts)
		user.Write("~/.ssh/config", usersConfig)
		before := o.must(t, o.command("ssh", "-G", "work"))
		user.Must(append(launch, "-c", "dev", "--num-nodes", "2", "--cpus", "1", "echo $SKYPILOT_NODE_RANK > ~/rank")...)

		t.Run("config", func(t *testing.T) {
			text, _ := os.ReadFile(filepath.Join(user.Home, ".ssh", "config"))
			if first, rest, _ := strings.Cut(string(text), "\n"); !strings.HasPrefix(first, "Include ") || rest != usersConfig {
				t.Errorf("the user's config became:\n%s", text)
			}
			if after := o.must(t, o.command("ssh", "-G", "work")); after != before {
				t.Errorf("another host now resolves differently:\n%s", after)
			}
		})
		t.Run("commands", o.commands)
		t.Run("terminal", func(t *testing.T) { o.terminal(t, o.command("ssh", "dev")) })
		t.Run("terminal without OpenSSH", func(t *testing.T) { o.terminal(t, user.Command("ssh", "dev")) })
		t.Run("copies", func(t *testing.T) { o.copies(t, slices.Contains(place.has, "rsync")) })
		t.Run("forwards", o.forwards)
		t.Run("agent", o.agent)
		t.Run("keys", o.keys)
		t.Run("a terminal holds off autodown", o.autodown)
	})
}

func (o openSSH) commands(t *testing.T) {
	cmd := o.command("ssh", "dev-worker1", "cat rank -; echo complaint >&2; exit 7")
	cmd.Stdin = strings.NewReader("a\r\nb")
	if got, want := testenv.Capture(t, cmd), (testenv.Result{Stdout: "1\na\r\nb", Stderr: "complaint\n", Code: 7}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := testenv.Capture(t, o.command("ssh", "dev", "kill -9 $$")); got.Code != 137 {
		t.Errorf("death by signal gave %+v, want code 137", got)
	}

	// What VS Code does: a shell with no terminal, fed a script, whose input stays open.
	cmd = o.command("ssh", "-T", "dev")
	stdin, _ := cmd.StdinPipe()
	_, _ = io.WriteString(stdin, "echo \"$PWD [${CUDA_VISIBLE_DEVICES-unset}]\" | sed \"s|^$HOME|home|\"\nexit\n")
	if got := o.must(t, cmd); got != "home [unset]\n" {
		t.Errorf("a shell without a terminal printed %q", got)
	}
}

// screen collects what a terminal shows.
type screen struct {
	*os.File
	mu   sync.Mutex
	text []byte
}

func openScreen(t *testing.T, cmd *exec.Cmd) *screen {
	t.Helper()
	master, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 101})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = master.Close() })
	s := &screen{File: master}
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, err := master.Read(buffer)
			s.mu.Lock()
			s.text = append(s.text, buffer[:n]...)
			s.mu.Unlock()
			if err != nil {
				return
			}
		}
	}()
	return s
}

// typeUntil types keys again and again until the screen shows the text.
func (s *screen) typeUntil(t *testing.T, keys, want string) {
	t.Helper()
	testenv.Eventually(t, time.Minute, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if bytes.Contains(s.text, []byte(want)) {
			return nil
		}
		_, _ = s.WriteString(keys)
		return fmt.Errorf("the screen does not show %q:\n%s", want, s.text)
	})
}

func (openSSH) terminal(t *testing.T, cmd *exec.Cmd) {
	s := openScreen(t, cmd)
	s.typeUntil(t, "stty size\n", "31 101")
	if err := pty.Setsize(s.File, &pty.Winsize{Rows: 42, Cols: 120}); err != nil {
		t.Fatal(err)
	}
	s.typeUntil(t, "stty size\n", "42 120")
	_, _ = s.WriteString("sh -c 'echo asleep$((1+1)); exec sleep 600'\n")
	s.typeUntil(t, "", "asleep2")
	// At its prompt, bash can drop the key that comes straight after Ctrl-C.
	s.typeUntil(t, "\x03  echo awake$((1+2))\n", "awake3")
	// A background process that still holds the terminal must not keep the session open.
	// A Ctrl-C that is still on its way can drop this line too, so it is typed until the shell has run it.
	s.typeUntil(t, "\n  setsid sleep 600 & echo leaving$((2+2)); exit 5\n", "leaving4")
	err := cmd.Wait()
	if cmd.ProcessState.ExitCode() != 5 {
		t.Errorf("got %v, want exit code 5", err)
	}
}

func (o openSSH) copies(t *testing.T, hasRsync bool) {
	data := make([]byte, 3<<20)
	_, _ = rand.Read(data)
	o.Write("up/odd name.bin", string(data))
	o.must(t, o.command("scp", "-r", "up", "dev:~/there"))
	o.must(t, o.command("scp", "dev:there/odd name.bin", "by-scp"))
	batch := o.Write("batch", "cd there\nrename \"odd name.bin\" plain\nget plain by-sftp\n")
	o.must(t, o.command("sftp", "-b", batch, "dev"))
	fetched := []string{"by-scp", "by-sftp"}
	if hasRsync {
		transport := "ssh -F " + filepath.Join(o.Home, ".ssh", "config")
		o.must(t, o.Program("rsync", "-az", "-e", transport, "up/", "dev-worker1:mirror/"))
		o.must(t, o.Program("rsync", "-az", "-e", transport, "dev-worker1:mirror/odd name.bin", "by-rsync"))
		fetched = append(fetched, "by-rsync")
	}
	for _, name := range fetched {
		if got, err := os.ReadFile(filepath.Join(o.Dir, name)); !bytes.Equal(got, data) {
			t.Errorf("%s differs from what was sent (%v)", name, err)
		}
	}
}

// serveShouts answers each connection only after its input has ended, so a lost half-close shows.
func serveShouts(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			heard, _ := io.ReadAll(conn)
			_, _ = conn.Write(bytes.ToUpper(heard))
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func shout(conn net.Conn, err error) error {
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	_, _ = io.WriteString(conn, "hello")
	_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	if answer, err := io.ReadAll(conn); string(answer) != "HELLO" {
		return errors.Join(fmt.Errorf("the answer was %q", answer), err)
	}
	return nil
}

// background starts a command that runs until the test ends, and returns the first line it prints.
func background(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, _ := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Signal(os.Interrupt), cmd.Wait() })
	line, _ := bufio.NewReader(output).ReadString('\n')
	return line
}

func freePort(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

// forwards has the node listen with -R, and reaches that listener in every other way.
func (o openSSH) forwards(t *testing.T) {
	server, socket := serveShouts(t), "/tmp/aloft-test-"+rand.Text()[:8]
	var port int
	line := background(t, o.command("ssh", "-N", "-R", socket+":"+server, "-R", "0:"+server, "dev"))
	if _, err := fmt.Sscanf(line, "Allocated port %d", &port); err != nil {
		t.Fatalf("ssh -R said %q", line)
	}
	onNode := "127.0.0.1:" + strconv.Itoa(port)
	toTCP, toSocket, socks := freePort(t), freePort(t), freePort(t)
	background(t, o.command("ssh", "-L", toTCP+":"+onNode, "-L", toSocket+":"+socket, "-D", socks, "dev", "echo ready; sleep 600"))
	var byAloft string
	line = background(t, o.Command("port-forward", "dev", ":"+strconv.Itoa(port)))
	if _, err := fmt.Sscanf(line, "Forwarding %s", &byAloft); err != nil {
		t.Fatalf("port-forward said %q", line)
	}

	for name, address := range map[string]string{"-L": toTCP, "-L to a socket": toSocket, "port-forward": byAloft} {
		if err := shout(new(net.Dialer).DialContext(t.Context(), "tcp", address)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	dialer, _ := proxy.SOCKS5("tcp", socks, nil, nil)
	if err := shout(dialer.Dial("tcp", onNode)); err != nil {
		t.Errorf("-D: %v", err)
	}
}

// agent checks that the forwarded socket is the user's agent, by carrying it back here.
func (o openSSH) agent(t *testing.T) {
	dir, err := os.MkdirTemp("", "agent") //nolint:usetesting // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	own, back := filepath.Join(dir, "own"), filepath.Join(dir, "back")
	with := func(socket string, cmd *exec.Cmd) *exec.Cmd {
		cmd.Env = append(cmd.Env, "SSH_AUTH_SOCK="+socket)
		return cmd
	}
	background(t, o.Program("ssh-agent", "-D", "-a", own))
	o.must(t, o.Program("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "forwarded-key", "-f", "key"))
	o.must(t, with(own, o.Program("ssh-add", "key")))

	var onNode string
	t.Run("session", func(t *testing.T) {
		onNode = strings.TrimSpace(background(t, with(own, o.command("ssh", "-A", "dev", "echo $SSH_AUTH_SOCK; sleep 600"))))
		background(t, o.command("ssh", "-L", back+":"+onNode, "dev", "echo ready; sleep 600"))
		if keys := o.must(t, with(back, o.Program("ssh-add", "-l"))); !strings.Contains(keys, "forwarded-key") {
			t.Errorf("the forwarded agent lists %q", keys)
		}
	})
	testenv.Eventually(t, time.Minute, func() error {
		if result := o.Run("ssh", "dev", "test -e "+onNode); result.Code != 1 {
			return fmt.Errorf("%s outlives its session: %+v", onNode, result)
		}
		return nil
	})
}

func (o openSSH) keys(t *testing.T) {
	o.must(t, o.Program("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "stranger"))
	public, _ := os.ReadFile(filepath.Join(o.Dir, "stranger.pub"))
	changed := o.Write("changed", "aloft "+string(public))
	pinned := o.command("ssh", "-o", "UserKnownHostsFile="+changed, "dev", "true")
	if got := testenv.Capture(t, pinned); !strings.Contains(got.Stderr, "Host key verification failed") {
		t.Errorf("with another host key pinned: %+v", got)
	}
	stranger := o.Program("ssh", "-F", os.DevNull, "-i", "stranger", "-o", "IdentitiesOnly=yes", "-o", "BatchMode=yes",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile="+os.DevNull, "-o", "ProxyCommand=aloft ssh-proxy dev", "dev", "true")
	if got := testenv.Capture(t, stranger); !strings.Contains(got.Stderr, "Permission denied (publickey)") {
		t.Errorf("with a wrong key: %+v", got)
	}
}

func (o openSSH) autodown(t *testing.T) {
	const pastReplyGrace = 4 * time.Second // an idle head leaves a client two seconds to hear its answer
	cmd := o.command("ssh", "dev-worker1")
	s := openScreen(t, cmd)
	s.typeUntil(t, "echo open$((1+1))\n", "open2")
	o.Must("autostop", "-y", "dev", "-i", "0", "--down")
	time.Sleep(pastReplyGrace)
	if status := o.Must("status", "--refresh"); !strings.Contains(status, " UP ") {
		t.Fatalf("with a terminal open:\n%s", status)
	}
	_, _ = s.WriteString("exit\n")
	_ = cmd.Wait()
	testenv.Eventually(t, 2*time.Minute, func() error {
		if status := o.Must("status", "--refresh"); !strings.Contains(status, "No existing clusters") {
			return errors.New(status)
		}
		return nil
	})
	if left, _ := filepath.Glob(filepath.Join(o.Home, ".aloft", "ssh", "dev*")); len(left) > 0 {
		t.Errorf("the entry outlives the cluster: %v", left)
	}
}
