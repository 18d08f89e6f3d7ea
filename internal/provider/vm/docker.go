package vm

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/provider"
)

// provideDocker leaves the login able to use docker from its next session on, and prints if it had to change that.
const provideDocker = `docker version >/dev/null 2>&1 && exit
if ! command -v docker >/dev/null; then
  { $apt update && $apt install -y docker.io; } >&2 || exit
fi
$sudo systemctl start docker >&2 && $sudo usermod -aG docker "$(id -un)" && echo changed`

// provideToolkit lets docker hand out NVIDIA GPUs, on an image that has only their driver. Docker looks for the hook when it starts.
const provideToolkit = `set -e
command -v nvidia-smi >/dev/null || exit 0
command -v nvidia-container-runtime-hook >/dev/null && exit
repository=https://nvidia.github.io/libnvidia-container key=/usr/share/keyrings/aloft-nvidia.asc
$sudo curl -fsSL --retry 3 -o $key $repository/gpgkey
echo "deb [signed-by=$key] $repository/stable/deb/\$(ARCH) /" | $sudo tee /etc/apt/sources.list.d/nvidia-container-toolkit.list
$apt update
$apt install -y nvidia-container-toolkit
$sudo systemctl restart docker`

// keepGPUs has docker manage cgroups itself. Under systemd, each daemon-reload takes the GPUs away from running containers.
// A docker that is in use is left alone, and one that does not start with the new setting gets its old file back.
const keepGPUs = `set -e
command -v nvidia-smi >/dev/null && command -v python3 >/dev/null || exit 0
[ "$(docker info --format '{{.CgroupDriver}}')" = systemd ] && [ -z "$(docker ps --quiet)" ] || exit 0
file=/etc/docker/daemon.json
old=$($sudo cat $file 2>/dev/null) || true
new=$(printf %s "${old:-"{}"}" | python3 -c '
import json, sys
config = json.load(sys.stdin)
others = [option for option in config.get("exec-opts", []) if not option.startswith("native.cgroupdriver=")]
print(json.dumps({**config, "exec-opts": others + ["native.cgroupdriver=cgroupfs"]}, indent=2))')
use() { printf '%s\n' "$1" | $sudo tee $file >/dev/null && $sudo systemctl restart docker; }
$sudo mkdir -p "${file%/*}"
use "$new" || { $sudo systemctl reset-failed docker; use "${old:-"{}"}"; }`

func (p *Provider) prepareDocker(ctx context.Context, run runner, order Order, n provider.Node) error {
	changed, err := run(ctx, provideDocker)
	if err != nil {
		return fmt.Errorf("installing docker: %w", err)
	} else if changed != "" {
		p.logins.forget(n)
	}
	if order.Offer.Accelerator.Count > 0 {
		if _, err := run(ctx, provideToolkit); err != nil {
			return failedStep("installing the NVIDIA Container Toolkit", err)
		}
		if _, err := run(ctx, keepGPUs); err != nil {
			return failedStep("setting docker's cgroup driver", err)
		}
	}
	return nil
}
