package login

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/openssh"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// Folder is aloft's own, in the login's home and in the folder that the nodes share.
	Folder = ".aloft-slurm"
	// greetingTimeout allows for a login host whose home folders are slow.
	greetingTimeout = time.Minute
)

// gateScript starts the gate in $dir. Many sites put Slurm on PATH only for login shells.
// It drops the variables that would narrow what squeue lists, tie a command to the job in which aloft itself runs,
// or give sbatch an option that aloft refuses.
const gateScript = `[ -x "$dir/aloft-agent" ] && [ -s "$dir/digest" ] || { printf '\naloft-gate absent\n'; exit; }
if ! command -v sbatch >/dev/null; then
  eval "$(bash -lc 'export -p' </dev/null 2>/dev/null | sed -nE 's/^declare -x ((PATH|LD_LIBRARY_PATH|SLURM_CONF(_SERVER)?)=)/export \1/p')"
  command -v sbatch >/dev/null || { echo "sbatch is not on the PATH of the login host; is it one of Slurm's?" >&2; exit 1; }
fi
unset $(env | sed -nE '/^SLURM_CONF(_SERVER)?=/d; s/^((SLURM|SQUEUE|SCANCEL|SCONTROL|SRUN)_[A-Z_0-9]*)=.*/\1/p')
unset SBATCH_WAIT SBATCH_ARRAY_INX SBATCH_CLUSTERS SBATCH_NO_KILL SBATCH_INPUT SBATCH_CONTAINER
unset SBATCH_GRES SBATCH_GPUS SBATCH_GPUS_PER_NODE SBATCH_GPUS_PER_TASK SBATCH_CPUS_PER_GPU
printf '\naloft-gate ready\n'
exec "$dir/aloft-agent" gate "$HOME"`

var errNoAgent = errors.New("the agent is not installed on the login host")

// AgentFolder is where the agents of one version are, below Folder, each in a folder named as `uname -m` prints.
func AgentFolder(digest string) string { return Folder + "/agents/" + digest }

// openGate logs in, installs the agent if need be, and connects to its gate.
func (a Account) openGate(ctx context.Context, env provider.Env) (*wire.Conn, error) {
	shell, client, err := a.shell(ctx, env)
	if err != nil {
		return nil, err
	}
	digest, err := env.Agents.Digest(ctx)
	if err != nil {
		return nil, err
	}
	setup := `dir="$HOME"/` + shellquote.Word(AgentFolder(digest)) + "/$(uname -m)\n"
	conn, err := greet(ctx, shell, setup)
	if refusal, ok := errors.AsType[openssh.RefusedError](err); ok && !env.Team {
		if err := logIn(ctx, client, refusal); err != nil {
			return nil, refusedError{err}
		}
		conn, err = greet(ctx, shell, setup)
	} else if ok {
		return nil, refusedError{err}
	}
	if !errors.Is(err, errNoAgent) {
		return conn, err
	}
	if err := remote.NewInstaller(env.Agents).Install(ctx, remote.Machine{Shell: shell, Setup: setup}); err != nil {
		return nil, fmt.Errorf("installing the agent in ~/%s on the login host: %w", Folder, err)
	}
	return greet(ctx, shell, setup)
}

// refusedError is a login that must not be tried again soon, since sites ban an address after a few.
type refusedError struct{ error }

func greet(ctx context.Context, shell remote.Shell, setup string) (*wire.Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, greetingTimeout, fmt.Errorf("the login host did not answer within %s", greetingTimeout))
	defer cancel()
	stream := remote.Attach(ctx, shell, setup+gateScript)
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	buffered := bufferedConn{stream, bufio.NewReader(stream)}
	for {
		line, err := buffered.reader.ReadString('\n')
		switch line = strings.TrimSpace(line); {
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		case line == "aloft-gate ready":
			return wire.Connect(ctx, buffered, wire.GateKey(), wire.GateKey().Public())
		case line == "aloft-gate absent":
			err = errNoAgent
		}
		if err != nil {
			_ = stream.Close()
			return nil, err
		}
	}
}

type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
