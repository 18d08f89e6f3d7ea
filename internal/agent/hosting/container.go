package hosting

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/aloft-run/aloft/internal/agent/limits"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/wire"
)

// The whole agent runs in the container, and keeps its files there. Nothing of
// the host's is mounted, so the image's user and the login need not be alike.
const inside nodedir.Dir = "/.aloft"

func containerName(s state) string {
	return "aloft-" + s.Name + "-" + strings.ToLower(s.Instance[:6])
}

// ensureContainer creates and starts the node's container if need be, and opens the order's folders to its user.
func (n Node) ensureContainer(ctx context.Context, s *state, order wire.NodeOrder) error {
	if s.HasContainer && s.NoFUSE && order.FUSE {
		return &wire.HostFailure{OfRequest: true, Message: "cannot mount a bucket: the container was made for a task without one, and lacks " +
			"the privileges; run `aloft down` and launch again, or give the bucket `mode: COPY`"}
	}
	if !s.HasContainer {
		s.NoFUSE = !order.FUSE
		if err := n.createContainer(ctx, *s, order.RunOptions); err != nil {
			return err
		}
		s.RunOptions = order.RunOptions
	}
	if _, err := docker(ctx, nil, "start", containerName(*s)); says(err, "could not select device driver") {
		return fmt.Errorf("docker cannot give a container GPUs; install the NVIDIA Container Toolkit there (%w)", err)
	} else if err != nil {
		return fmt.Errorf("starting a container of %s: %w", s.Image, err)
	}
	if !s.HasContainer || len(order.Folders) > 0 {
		if _, err := callInside(ctx, *s, "container-prepare", order.Folders, "--user", "0"); err != nil {
			return &wire.HostFailure{Message: fmt.Sprintf("preparing a container of %s: %v", s.Image, err), OfRequest: true}
		}
	}
	s.HasContainer = true
	return nil
}

func (n Node) createContainer(ctx context.Context, s state, options []string) error {
	if err := dropContainer(ctx, s); err != nil { // what an interrupted call left
		return err
	}
	args := []string{
		"create", "--name", containerName(s), "--label", "run.aloft.cluster=" + s.Name,
		"--network", "host", "--no-healthcheck",
		// Data loaders and NCCL fail in docker's 64 MB.
		"--shm-size", fmt.Sprint(hardware.MemoryBytes() / 2),
		"--entrypoint", inside.Binary(),
	}
	if _, err := os.Stat("/dev/fuse"); err == nil && !s.NoFUSE {
		args = append(args, "--device", "/dev/fuse", "--cap-add", "SYS_ADMIN", "--security-opt", "apparmor=unconfined")
	}
	if _, err := exec.LookPath("nvidia-smi"); err != nil && s.Whole && len(s.GPUs) > 0 {
		args = append(args, "--privileged") // TPUs, and the GPUs of other makers, are plain device files
	} else if len(s.GPUs) > 0 {
		args = append(args, "--gpus", `"device=`+strings.Join(s.GPUs, ",")+`"`, "--env", "CUDA_DEVICE_ORDER=PCI_BUS_ID")
	} else {
		// CUDA images ask for every GPU, and get them where NVIDIA's runtime is the default.
		args = append(args, "--env", "NVIDIA_VISIBLE_DEVICES=void")
	}
	if liftLimits(ctx, s) { // a container does not start with limits that its machine refuses
		args = append(args, "--ulimit", fmt.Sprint("nofile=", limits.OpenFiles), "--ulimit", "memlock=-1")
	}
	for _, option := range options {
		args = append(args, expandHome(option))
	}
	if _, err := docker(ctx, nil, append(args, "--", s.Image, "container-init", string(inside))...); err != nil {
		if len(options) > 0 {
			err = fmt.Errorf("%w; check docker.run_options", err)
		}
		return fmt.Errorf("creating a container of %s: %w", s.Image, err)
	}
	return n.copyAgentIn(ctx, s)
}

// expandHome gives ~/ and $HOME in an option the meaning that they would have in the login's shell.
func expandHome(option string) string {
	home := os.Getenv("HOME")
	if rest, ok := strings.CutPrefix(option, "~/"); ok {
		return home + "/" + rest
	}
	return strings.NewReplacer("${HOME}", home, "$HOME/", home+"/", "$HOME:", home+":").Replace(option)
}

func (n Node) copyAgentIn(ctx context.Context, s state) error {
	program, err := os.ReadFile(n.binary())
	if err != nil {
		return fmt.Errorf("reading the agent: %w", err)
	}
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	err = errors.Join(
		writer.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: string(inside[1:]), Mode: 0o777}),
		writer.WriteHeader(&tar.Header{Name: inside.Binary()[1:], Mode: 0o755, Size: int64(len(program))}))
	if err == nil {
		_, err = writer.Write(program)
	}
	if err = errors.Join(err, writer.Close()); err == nil {
		_, err = docker(ctx, &archive, "cp", "-", containerName(s)+":/")
	}
	if err != nil {
		return fmt.Errorf("copying the agent into the container: %w", err)
	}
	return nil
}

// callInside runs one of the agent's subcommands in the container.
func callInside[In any](ctx context.Context, s state, command string, input In, options ...string) (string, error) {
	line, err := json.Marshal(input)
	if err != nil {
		return "", fmt.Errorf("encoding the input of %s: %w", command, err)
	}
	args := append(append([]string{"exec", "--interactive"}, options...), containerName(s), inside.Binary(), command, string(inside))
	out, err := docker(ctx, bytes.NewReader(append(line, '\n')), args...)
	if err != nil {
		if exit := describeExit(ctx, s); exit != "" {
			return "", errors.New(exit)
		}
	}
	return out, err
}

// describeExit describes how the container stopped. It is empty while that runs.
func describeExit(ctx context.Context, s state) string {
	const format = "{{if not .State.Running}}the container exited with code {{.State.ExitCode}}" +
		"{{if .State.OOMKilled}}, out of memory{{end}}{{end}}"
	exit, _ := docker(ctx, nil, "container", "inspect", "--format", format, containerName(s))
	if exit = strings.TrimSpace(exit); exit == "" {
		return ""
	}
	if log := containerLog(ctx, s); log != "" {
		exit += "; its last output: " + log
	}
	return exit
}

func (n Node) startInContainer(ctx context.Context, s *state, boot wire.Boot) (booted wire.Booted, err error) {
	_, noDevice := os.Stat("/dev/fuse")
	boot.FUSEHelper = noDevice == nil && !s.NoFUSE
	if boot.Teardown.IsZero() {
		boot.Teardown.Command = []string{inside.Binary(), "container-end", string(inside)}
	}
	answer, err := callInside(ctx, *s, "container-start", boot)
	if err != nil {
		return booted, err
	}
	if err := json.Unmarshal([]byte(answer), &booted); err != nil {
		return booted, fmt.Errorf("reading the answer of the agent in the container: %w", err)
	}
	return booted, n.startMonitor(*s)
}

func dropContainer(ctx context.Context, s state) error {
	if _, err := docker(ctx, nil, "rm", "--force", "--volumes", containerName(s)); err != nil && !says(err, "no such container") {
		return fmt.Errorf("removing the node's container: %w", err)
	}
	return nil
}

func (n Node) removeContainer(ctx context.Context, s state) error {
	n.stopMonitor()
	return dropContainer(ctx, s)
}
