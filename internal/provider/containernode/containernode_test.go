package containernode_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/containernode"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
	"github.com/aloft-run/aloft/internal/wire"
)

// importImage makes an image of dash and of the programs of BusyBox that are its arguments.
// Its user is not root, and its entrypoint fails.
const importImage = `name=$1; shift
mkdir -p /var/tmp/$name/bin && cd /var/tmp/$name && mkdir -m 1777 tmp && cp /bin/dash bin/sh && cp "$(command -v busybox)" .
cp --parents $({ ldd bin/sh; ldd busybox || :; } 2>/dev/null | grep -o '/[^ ]*' | sort -u) .
for program; do ln busybox bin/$program; done
tar c . | docker import -c 'USER 4321' -c 'ENTRYPOINT ["/absent"]' - $name >/dev/null`

func TestARealContainerTakesOnlyTheAgent(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "busybox", "dash")
	network, agents := sshhost.NewNetwork(t), testenv.Agents(t)
	host := network.AddHost(sshhost.Options{Docker: []string{}})
	script, err := containernode.StartScript(t.Context(), agents, "ssh-ed25519 AAAA")
	if err != nil {
		t.Fatal(err)
	}
	run := func(name, programs string) {
		host.Must("set -- " + name + " " + programs + "\n" + importImage + "\ndocker run --detach --network host --cap-drop ALL --name $name " +
			shellquote.Join("--entrypoint", containernode.Shell, name, "-c", script))
	}
	run("least", "cat chmod head mkdir mv rm sha256sum sleep")
	dial := func() (conn net.Conn) {
		testenv.Eventually(t, time.Minute, func() (err error) {
			conn, err = network.Dial(t.Context(), "tcp", net.JoinHostPort(host.IP, strconv.Itoa(wire.DoorPort)))
			return err
		})
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}

	stranger := dial()
	replies := bufio.NewReader(stranger)
	_, _ = replies.ReadString('\n')
	_, _ = io.WriteString(stranger, "#!/bin/sh\necho ran >/tmp/ran\n")
	_ = stranger.(*net.TCPConn).CloseWrite()
	if answer, _ := io.ReadAll(replies); len(answer) > 0 {
		t.Errorf("another program got the answer %q", answer)
	}
	if files := host.Must(`docker exec least /bin/sh -c 'echo /tmp/* /tmp/.aloft/*'`); files != "/tmp/* /tmp/.aloft/listen" {
		t.Errorf("another program left %s", files)
	}
	err = containernode.Supply(t.Context(), dial(), otherVersion{agents}, time.Minute)
	if provider.ScopeOf(err) != provider.TheRequest || !strings.Contains(err.Error(), "aloft down") {
		t.Errorf("with another version's agent, got %v", err)
	}

	// The image has no gzip, and until the last connection's shell has ended, the next may be cut off.
	testenv.Eventually(t, time.Minute, func() error { return containernode.Supply(t.Context(), dial(), agents, time.Minute) })
	if banner, err := bufio.NewReader(dial()).ReadString('\n'); !strings.HasPrefix(banner, "SSH-2.0") {
		t.Errorf("the port now says %q: %v", banner, err)
	}

	run("lacking", "cat chmod head mkdir mv rm sleep")
	testenv.Eventually(t, time.Minute, func() error {
		fault := containernode.FaultIn(host.Must("docker logs lacking 2>&1"))
		if fault == nil || !strings.Contains(fault.Error(), "no sha256sum") {
			return io.ErrNoProgress
		}
		return nil
	})
	refusal := host.Must("mkdir /var/tmp/none; tar c /var/tmp/none 2>/dev/null | docker import - none >/dev/null\n" +
		"docker run --network host --entrypoint /bin/sh none 2>&1 || true")
	if fault := containernode.FaultIn(refusal); fault == nil || !strings.Contains(fault.Error(), "it has no /bin/sh") {
		t.Errorf("%q gave %v", refusal, fault)
	}
}

type otherVersion struct{ provider.Agents }

func (otherVersion) Linux(context.Context, string) ([]byte, error)  { return []byte("other"), nil }
func (otherVersion) SHA256(context.Context, string) (string, error) { return "other", nil }

func TestAFaultHasItsTrueReach(t *testing.T) {
	t.Parallel()
	for log, want := range map[string]provider.FailureScope{
		"pull access denied for x, repository does not exist or may require 'docker login'": provider.TheRequest,
		"nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8":        provider.ThisOffer,
	} {
		if fault := containernode.FaultIn("pulling\n" + log); fault == nil || provider.ScopeOf(fault) != want {
			t.Errorf("%q gave %v", log, fault)
		}
	}
	if fault := containernode.FaultIn("toomanyrequests: You have reached your pull rate limit\nRetrying in 5 seconds"); fault != nil {
		t.Errorf("throttling gave %v", fault)
	}
	for image, want := range map[string]string{
		"nvidia/cuda:12.8.1-base": "12.8", "pytorch/pytorch:2.9.0-cuda13.0-cudnn9-runtime": "13.0", "runpod/pytorch:1.0.2-cu1281": "12.8",
		"ubuntu:22.04": "", "focus123": "",
	} {
		if got := containernode.CUDAOf(image); got != want {
			t.Errorf("%s needs CUDA %q, want %q", image, got, want)
		}
	}
}
