package openssh

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

// begin returns once a script runs, which ends when it has read a line.
func begin(ctx context.Context, t *testing.T, client *Client) (input io.Writer, ended <-chan error) {
	stdin, input := io.Pipe()
	output, stdout := io.Pipe()
	result := make(chan error, 1)
	go func() {
		err := client.Run(ctx, "echo running; read -r _", stdin, stdout, nil)
		_, _ = stdin.Close(), stdout.CloseWithError(err)
		result <- err
	}()
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	return input, result
}

func TestAConnectionThroughAJumpHostOutlivesTheScriptThatOpenedIt(t *testing.T) {
	network := sshhost.NewNetwork(t)
	host, user := network.AddHost(sshhost.Options{}), testenv.NewUser(t)
	jumping := fmt.Sprintf("Include %s\nHost %s\n  ProxyJump none\nHost *\n  ProxyJump %[2]s\n", network.Admit(user), host.Name)
	sockets, err := os.MkdirTemp("", "ssh") //nolint:usetesting // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(sockets)
	for name, sharing := range map[string]string{
		"by aloft":    "",
		"by the user": "ControlMaster auto\nControlPersist 30\nControlPath " + sockets + "/%r@%h\n",
	} {
		target := Target{Address: host.IP, User: sshhost.Login, IdentityFile: network.Key, ConfigFile: user.Write("config", jumping+sharing)}
		client, err := New(t.Context(), target, user.Vars, time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		opening, cancel := context.WithCancel(t.Context())
		_, first := begin(opening, t, client)
		input, second := begin(t.Context(), t, client)
		cancel()
		if err := <-first; !errors.Is(err, context.Canceled) {
			t.Errorf("the cancelled script ended with %v", err)
		}
		_, _ = io.WriteString(input, "\n") // the script's result tells of a failure
		if err := <-second; err != nil {
			t.Errorf("the other script on a connection that is shared %s failed: %v", name, err)
		}
	}
}

func TestASilentFailureSaysHowSSHEnded(t *testing.T) {
	testenv.NeedPrograms(t, "ssh")
	user := testenv.NewUser(t)
	config := user.Write("config", "ProxyCommand sh -c 'kill -KILL $PPID'\n")
	client, err := New(t.Context(), Target{Address: "host.invalid", ConfigFile: config}, user.Vars, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	if err := client.Run(t.Context(), "true", nil, nil, nil); err == nil || !strings.Contains(err.Error(), "signal: killed") {
		t.Errorf("got %v", err)
	}
}
