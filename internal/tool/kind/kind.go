// Package kind makes and removes a Kubernetes cluster on this machine, with the program kind.
package kind

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/event"
)

const (
	// stepTimeout allows for pulling large images over a slow link.
	stepTimeout = 20 * time.Minute

	ingressManifest = "https://raw.githubusercontent.com/kubernetes/ingress-nginx/controller-v1.15.1/deploy/static/provider/kind/deploy.yaml"
	operatorCharts  = "https://helm.ngc.nvidia.com/nvidia"

	withoutGPUs = "; or pass --no-gpus"
)

// Host is this machine, with the user's environment.
type Host struct {
	Vars   environ.Vars
	Events event.Sink
}

// Has reports whether a cluster exists.
func (h Host) Has(ctx context.Context, c Cluster) (bool, error) {
	if err := h.need("kind", "docker"); err != nil {
		return false, err
	}
	names, err := h.run(ctx, "", "kind", "get", "clusters")
	if err != nil {
		return false, fmt.Errorf("kind needs a running Docker that you may use: %w", err)
	}
	return slices.Contains(strings.Fields(names), c.Name), nil
}

// Up makes a cluster unless it exists, installs what it lacks, and makes it the kubeconfig's current context.
func (h Host) Up(ctx context.Context, c Cluster) (existed bool, err error) {
	if existed, err = h.Has(ctx, c); err != nil {
		return false, err
	}
	if err := h.need("kubectl"); err != nil {
		return existed, err
	}
	if existed {
		_, err = h.run(ctx, "", "kind", "export", "kubeconfig", "--name", c.Name)
	} else {
		err = h.create(ctx, c)
	}
	if err == nil && c.GPUs {
		err = h.Events.Step("Installing NVIDIA's GPU operator", func() error { return h.installGPUOperator(ctx, c) })
	}
	if err != nil {
		return existed, err
	}
	if err := h.Events.Step("Installing ingress-nginx", func() error { return h.installIngress(ctx, c) }); err != nil && ctx.Err() == nil {
		h.Events.Warnf("Tasks can run, but cannot open ports until this command has installed ingress-nginx: %v", err)
	}
	return existed, ctx.Err()
}

func (h Host) create(ctx context.Context, c Cluster) error {
	if c.GPUs {
		if err := h.checkGPURuntime(ctx); err != nil {
			return err
		}
	}
	err := h.Events.Step("Creating the Kubernetes cluster "+c.Name, func() error {
		_, err := h.run(ctx, c.config(), "kind", "create", "cluster", "--name", c.Name, "--config", "-", "--wait", "5m")
		return err
	})
	switch text := fmt.Sprint(err); {
	case err != nil && ctx.Err() != nil: // kind cleans up after a failure, but not after a signal
		return errors.Join(err, h.Down(context.WithoutCancel(ctx), c))
	case strings.Contains(text, "already allocated"), strings.Contains(text, "already in use"):
		first, last := c.Ports()
		return fmt.Errorf("one of the ports from %d to %d is taken; choose others with --port-start", first, last)
	}
	return err
}

func (h Host) checkGPURuntime(ctx context.Context) error {
	if err := h.need("helm"); err != nil {
		return fmt.Errorf("%w%s", err, withoutGPUs)
	}
	runtime, err := h.run(ctx, "", "docker", "info", "--format", "{{.DefaultRuntime}}")
	if err == nil && strings.TrimSpace(runtime) != "nvidia" {
		err = errors.New("GPUs need NVIDIA's Container Toolkit as Docker's default runtime; run " +
			"`sudo nvidia-ctk runtime configure --runtime=docker --set-as-default`, and restart Docker" + withoutGPUs)
	}
	return err
}

func (h Host) installGPUOperator(ctx context.Context, c Cluster) error {
	if _, err := h.run(ctx, "", "docker", "exec", c.node(), "nvidia-smi", "-L"); err != nil {
		return errors.New("the cluster's node sees no GPU; run `sudo nvidia-ctk config --in-place " +
			"--set accept-nvidia-visible-devices-as-volume-mounts=true`, and make the cluster anew" + withoutGPUs)
	}
	return h.runAll(ctx,
		// The operator's toolkit looks for ldconfig where Ubuntu has it.
		[]string{"docker", "exec", c.node(), "sh", "-c", "[ -e /sbin/ldconfig.real ] || ln -s /sbin/ldconfig /sbin/ldconfig.real"},
		[]string{
			"helm", "upgrade", "--install", "gpu-operator", "gpu-operator", "--repo", operatorCharts, "--kube-context", c.Context(),
			"--namespace", "gpu-operator", "--create-namespace", "--set", "driver.enabled=false", "--wait", "--timeout", "10m",
		},
		[]string{
			"kubectl", "--context", c.Context(), "wait", "node/" + c.node(), "--timeout", "10m",
			`--for=jsonpath={.status.allocatable.nvidia\.com/gpu}`,
		})
}

func (h Host) installIngress(ctx context.Context, c Cluster) error {
	return h.runAll(ctx,
		[]string{"kubectl", "--context", c.Context(), "apply", "--filename", ingressManifest},
		[]string{
			"kubectl", "--context", c.Context(), "--namespace", "ingress-nginx",
			"rollout", "status", "deployment/ingress-nginx-controller", "--timeout", "5m",
		})
}

// Down removes a cluster, and its entries in the kubeconfig.
func (h Host) Down(ctx context.Context, c Cluster) error {
	return h.Events.Step("Removing the Kubernetes cluster "+c.Name, func() error {
		return h.runAll(ctx, []string{"kind", "delete", "cluster", "--name", c.Name})
	})
}

func (h Host) need(programs ...string) error {
	missing := slices.DeleteFunc(programs, func(name string) bool { return h.Vars.LookPath(name) != "" })
	if len(missing) > 0 {
		return fmt.Errorf("a Kubernetes cluster on this machine needs %s, so install that first", strings.Join(missing, " and "))
	}
	return nil
}

func (h Host) runAll(ctx context.Context, commands ...[]string) error {
	for _, command := range commands {
		if _, err := h.run(ctx, "", command[0], command[1:]...); err != nil {
			return err
		}
	}
	return nil
}

// run returns a program's standard output. Its error has the last lines that the program complained with.
func (h Host) run(ctx context.Context, input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, h.Vars.LookPath(program), args...)
	cmd.Env, cmd.Stdin, cmd.Stderr, cmd.WaitDelay = h.Vars.List(), strings.NewReader(input), &stderr, 5*time.Second
	stdout, err := cmd.Output()
	if err != nil {
		lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
		return "", fmt.Errorf("%s failed (%w): %s", program, err, strings.Join(lines[max(0, len(lines)-10):], "\n"))
	}
	return string(stdout), nil
}
