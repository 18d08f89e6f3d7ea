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
	}
	return nil
}
