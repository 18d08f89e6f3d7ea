package openssh

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

func TestAConnectionThroughAJumpHostOutlivesTheScriptThatOpenedIt(t *testing.T) {
	network := sshhost.NewNetwork(t)
	host, user := network.AddHost(sshhost.Options{}), testenv.NewUser(t)
	config := user.Write("config", fmt.Sprintf("Include %s\nHost inner\n  HostName %s\n  ProxyJump %s\n  User %s\n  IdentityFile %s\n",
		network.Admit(user), host.IP, host.Name, sshhost.Login, network.Key))
	client, err := New(t.Context(), Target{Address: "inner", ConfigFile: config}, user.Vars, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	// begin returns once its script runs, and the script ends when it has read a line.
	begin := func(ctx context.Context) (input io.Writer, ended <-chan error) {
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

	opening, cancel := context.WithCancel(t.Context())
	_, first := begin(opening)
	input, second := begin(t.Context())
	cancel()
	if err := <-first; !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled script ended with %v", err)
	}
	_, _ = io.WriteString(input, "\n") // the script's result tells of a failure
	if err := <-second; err != nil {
		t.Errorf("the other script on that connection failed: %v", err)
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
