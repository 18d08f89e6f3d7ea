package vm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

const setUpTimeout = 30 * time.Minute

// asRoot begins each script of the set-up.
const asRoot = `sudo=; [ "$(id -u)" = 0 ] || sudo="sudo -n"
apt="$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300"
`

// runner runs a script on one machine, and returns what it printed. An error has the last line of its complaints.
type runner func(ctx context.Context, script string) (string, error)

func (p *Provider) runner(ref provider.Ref, n provider.Node) runner {
	return func(ctx context.Context, script string) (string, error) {
		var said, complained bytes.Buffer
		err := p.shell(ref, n)(ctx, asRoot+script, nil, &said, &complained)
		if err == nil {
			return said.String(), nil
		} else if hasExited(err) { // otherwise the buffers may still be written to
			err = fmt.Errorf("%s (%w)", lastLine(complained.String()), err)
		}
		return "", err
	}
}

// hasExited tells a script that failed from a connection that did.
func hasExited(err error) bool {
	_, exited := errors.AsType[*ssh.ExitError](err)
	return exited
}

func lastLine(output string) string {
	text := strings.TrimSpace(output)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// failedStep marks a script's own failure as one that another machine would have too.
func failedStep(step string, err error) error {
	if hasExited(err) || errors.Is(err, errECCStays) {
		return &wire.HostFailure{Message: fmt.Sprintf("%s failed: %v", step, err)}
	}
	return fmt.Errorf("%s: %w", step, err)
}

func (p *Provider) extraSetup(order Order) MachineSetup {
	if cloud, ok := p.cloud.(MachineSetupProvider); ok {
		return cloud.ExtraSetup(order)
	}
	return MachineSetup{}
}

// setUp does what only some launches need before there can be a node.
func (p *Provider) setUp(ctx context.Context, order Order, n provider.Node, events event.Sink) error {
	ctx, cancel := context.WithTimeoutCause(ctx, setUpTimeout, fmt.Errorf("setting the machine up took more than %s", setUpTimeout))
	defer cancel()
	run := p.runner(order.Ref, n)
	if order.awaitsLogin {
		if _, err := run(ctx, markLogin); err != nil {
			return failedStep("noting the login", err)
		}
	}
	if len(order.Settings.Runcmd) > 0 {
		events.Progressf("waiting for post_provision_runcmd")
		// Exit code 2 stands for warnings.
		if _, err := run(ctx, `cloud-init status --wait >/dev/null || [ $? = 2 ]`); err != nil {
			return failedStep("post_provision_runcmd", err)
		}
	}
	if p.facts().HostFirewall {
		if _, err := run(ctx, provideNftables); err != nil {
			return failedStep("installing nftables, for the machine's firewall,", err)
		}
	}
	if extra := p.extraSetup(order); extra.Script != "" {
		events.Progressf("setting up %s", extra.Name)
		if _, err := run(ctx, extra.Script); err != nil {
			return failedStep("setting up "+extra.Name, err)
		}
	}
	if order.DisableECC { // only now, as the step above may have brought the driver
		if err := disableECC(ctx, run, func() { p.logins.forget(n) }, events); err != nil {
			return failedStep(eccKey, err)
		}
	}
	if order.Request.Resources.Image.Container == "" {
		return nil
	}
	events.Progressf("preparing docker")
	return p.prepareDocker(ctx, run, order, n)
}
