package server_test

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// enterWith logs in to a node with a key. The admin's tunnel stands for a network on which anyone reaches the node's port.
func enterWith(t *testing.T, admin *testenv.User, host string, key ssh.Signer) (ssh.Conn, error) {
	ours, theirs := net.Pipe()
	tunnel := admin.Command("ssh-proxy", host)
	tunnel.Stdin, tunnel.Stdout, tunnel.WaitDelay = theirs, theirs, 100*time.Millisecond
	if err := tunnel.Start(); err != nil {
		t.Fatal(err)
	}
	go func() { _, _ = tunnel.Process.Wait(); time.Sleep(tunnel.WaitDelay); _ = theirs.Close() }()
	t.Cleanup(func() { _ = ours.Close() })
	conn, channels, requests, err := ssh.NewClientConn(ours, host, &ssh.ClientConfig{
		User: "aloft", Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.InsecureIgnoreHostKey(),
	})
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(conn, channels, requests), nil
}

// keysOf returns the key that a user's machine was given, and the key that they can read on a node.
func keysOf(t *testing.T, user *testenv.User, cluster string) []ssh.Signer {
	files, _ := filepath.Glob(filepath.Join(user.Vars.StateDir(), "ssh", cluster+"@*.key"))
	text, readErr := os.ReadFile(strings.Join(files, ""))
	client, parseErr := ssh.ParsePrivateKey(text)
	var identity struct{ Keys wire.NodeKeys }
	onNode := user.Must("ssh", cluster, `cat "$(dirname "$(readlink /proc/$PPID/exe)")/identity.json"`)
	decodeErr := json.Unmarshal([]byte(onNode), &identity)
	peer, err := identity.Keys.Peer.Signer()
	if err := errors.Join(readErr, parseErr, decodeErr, err); err != nil {
		t.Fatal(err)
	}
	return []ssh.Signer{client, peer}
}

func TestADisabledUsersKeysStopWorkingOnTheNodes(t *testing.T) {
	t.Parallel()
	_, admin := onKubernetes(t, "")
	ann := admin.StartAPIServer().NewMember("ann", "user")
	ann.Must("launch", "-y", "-d", "-c", "dev", "--num-nodes", "2", "until [ -e /tmp/go ]; do sleep 0.1; done; echo went on")
	keys, hosts := keysOf(t, ann, "dev"), []string{"dev", "dev-worker1"}
	ended := make(chan struct{}, len(hosts))
	for i, host := range hosts {
		conn, err := enterWith(t, admin, host, keys[i])
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = conn.Wait(); ended <- struct{}{} }()
	}

	admin.Must("api", "users", "set", "ann", "--disable")
	admin.Must("api", "users", "set", "ann", "--enable")
	for range hosts {
		select {
		case <-ended:
		case <-time.After(time.Minute):
			t.Fatal("a connection stayed open")
		}
	}
	for _, host := range hosts {
		for i, key := range keys {
			if _, err := enterWith(t, admin, host, key); err == nil || !strings.Contains(err.Error(), "unable to authenticate") {
				t.Errorf("key %d on %s: %v", i, host, err)
			}
		}
		admin.Must("ssh", host, "touch /tmp/go")
	}
	says(t, admin.Must("logs", "dev"), "went on")

	ann.Must("api", "login", "--token", strings.TrimSpace(admin.Must("api", "tokens", "create", "--user", "ann")))
	ann.Must("status")
	if _, err := enterWith(t, admin, "dev", keysOf(t, ann, "dev")[0]); err != nil {
		t.Errorf("with a new token, her entry for ssh does not work: %v", err)
	}
}
