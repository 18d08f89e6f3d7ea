// Package remote turns a machine on which a provider can run sh into a node.
// Pods and SSH hosts take the same path.
package remote

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// Shell runs `sh -c script` on one machine, until it ends or ctx does. It passes
// the end of stdin on, and returns without waiting for it.
type Shell func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error

// installTimeout allows for a slow uplink shared by many nodes.
const installTimeout = 10 * time.Minute

// installScript greets, then reads a line that says what follows, a request, and
// the binary if one is needed, which it runs in $dir with the script's own
// arguments. Beyond sh it uses only cat, chmod, mv and rm. A lost connection looks like
// the end of the input, so the binary is installed only once it has given its own checksum.
const installScript = `set -e
[ -d "$dir" ] || (umask 077; mkdir -p "$dir")
cd "$dir"
arch=$(uname -m 2>/dev/null) || read -r arch </proc/sys/kernel/arch
have=none; if [ -x aloft-agent ] && [ -s aloft-agent ] && [ -s digest ]; then read -r have <digest; fi
unpack=cat; if command -v gzip >/dev/null 2>&1; then unpack=gzip; fi
printf '\naloft-hello %s %s %s\n' "$arch" "$have" "$unpack"
read -r digest checksum
read -r request
if [ "$digest" != "$have" ]; then
  if [ $unpack = gzip ]; then gzip -dc >agent.$$; else cat >agent.$$; fi || { rm -f agent.$$; exit 1; }
  chmod 755 agent.$$
  if [ "$(./agent.$$ checksum .)" != "$checksum" ]; then
    rm -f agent.$$
    echo "the agent did not arrive whole, or cannot run in $dir" >&2
    exit 1
  fi
  mv -f agent.$$ aloft-agent
  echo "$digest" >digest
fi
printf '%s\n' "$request" | ./aloft-agent "$@"
`

// StartAgent installs the agent in dir, unless it is there already, and starts
// it. It takes one run of the shell. A relative dir is under the shell's own folder.
func StartAgent(ctx context.Context, shell Shell, agents provider.Agents, dir string, boot wire.Boot) (wire.Booted, error) {
	ctx, cancel := context.WithTimeout(ctx, installTimeout)
	defer cancel()
	digest, err := agents.Digest(ctx)
	if err != nil {
		return wire.Booted{}, err
	}
	booted, err := install[wire.Boot, wire.Booted](ctx, shell, agents, "dir="+shellquote.Word(dir)+"; set -- start .", func(have string) (string, wire.Boot) {
		if boot.Digest = digest; boot.Enrol && have != "none" {
			boot.Digest = have
		}
		return boot.Digest, boot
	})
	if err != nil {
		return wire.Booted{}, fmt.Errorf("starting the agent: %w", err)
	}
	return booted, nil
}

// Call runs a subcommand of the agent that reads and answers one line of JSON, and
// installs the agent first unless it is there. It takes one run of the shell.
// setup is shell code that sets $dir, the agent's folder, and "$@", its arguments.
func Call[Req, Res any](ctx context.Context, shell Shell, agents provider.Agents, setup string, req Req) (res Res, err error) {
	digest, err := agents.Digest(ctx)
	if err != nil {
		return res, err
	}
	return install[Req, Res](ctx, shell, agents, setup, func(string) (string, Req) { return digest, req })
}

// decider is told which agent a machine has, and says which to run and with what request.
type decider[Req any] func(have string) (digest string, req Req)

func install[Req, Res any](ctx context.Context, shell Shell, agents provider.Agents, setup string, decide decider[Req]) (Res, error) {
	run := begin(ctx, shell, setup+"\n"+installScript)
	defer run.Close()
	res, err := converse[Req, Res](ctx, run, agents, decide)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) {
		err = run.failure()
	}
	return res, err
}

func converse[Req, Res any](ctx context.Context, run *stream, agents provider.Agents, decide decider[Req]) (res Res, err error) {
	replies := bufio.NewReader(run)
	var machine, have, unpack string
	for { // a login script may print first
		line, err := replies.ReadString('\n')
		if err != nil {
			return res, err
		}
		if n, _ := fmt.Sscanf(line, "aloft-hello %s %s %s", &machine, &have, &unpack); n == 3 {
			break
		}
	}

	digest, req := decide(have)
	request, err := json.Marshal(req)
	if err != nil {
		return res, err
	}
	var binary io.Reader = strings.NewReader("")
	var checksum string
	if have != digest {
		packed, err := agents.Linux(ctx, strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(machine))
		if err != nil {
			return res, err
		}
		checksum = wire.ChecksumInGzip(packed)
		if binary = bytes.NewReader(packed); unpack != "gzip" {
			if binary, err = gzip.NewReader(binary); err != nil {
				return res, fmt.Errorf("unpacking the agent: %w", err)
			}
		}
	}
	if _, err := io.Copy(run, io.MultiReader(strings.NewReader(digest+" "+checksum+"\n"+string(request)+"\n"), binary)); err != nil {
		return res, err
	}
	run.closeWrite()
	err = json.NewDecoder(replies).Decode(&res)
	return res, err
}
