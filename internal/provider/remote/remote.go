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

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/shellquote"
	"github.com/aloft-run/aloft/internal/wire"
)

// Shell runs `sh -c script` on one machine, until it ends or ctx does. It passes
// the end of stdin on, and returns without waiting for it.
type Shell func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error

// installTimeout allows for a slow uplink shared by many nodes.
const installTimeout = 10 * time.Minute

// installScript greets, then reads a line that says what follows, the Boot, and
// the binary if one is needed. Beyond sh it uses only cat, chmod and mv.
const installScript = `set -e
[ -d "$dir" ] || (umask 077; mkdir -p "$dir")
cd "$dir"
arch=$(uname -m 2>/dev/null) || read -r arch </proc/sys/kernel/arch
have=none; if [ -x aloft-agent ] && [ -s digest ]; then read -r have <digest; fi
unpack=cat; if command -v gzip >/dev/null 2>&1; then unpack=gzip; fi
printf '\naloft-hello %s %s %s\n' "$arch" "$have" "$unpack"
read -r digest
read -r boot
if [ "$digest" != "$have" ]; then
  if [ $unpack = gzip ]; then gzip -dc >agent.new; else cat >agent.new; fi
  chmod 755 agent.new
  mv -f agent.new aloft-agent
  echo "$digest" >digest
fi
printf '%s\n' "$boot" | ./aloft-agent start .
`

// StartAgent installs the agent in dir, unless it is there already, and starts
// it. It takes one run of the shell. A relative dir is under the shell's own folder.
func StartAgent(ctx context.Context, shell Shell, agents provider.Agents, dir string, boot wire.Boot) (wire.Booted, error) {
	ctx, cancel := context.WithTimeout(ctx, installTimeout)
	defer cancel()
	run := begin(ctx, shell, "dir="+shellquote.Word(dir)+"\n"+installScript)
	defer run.Close()
	booted, err := converse(ctx, run, agents, boot)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) {
		err = run.failure()
	}
	if err != nil {
		return wire.Booted{}, fmt.Errorf("starting the agent: %w", err)
	}
	return booted, nil
}

func converse(ctx context.Context, run *stream, agents provider.Agents, boot wire.Boot) (booted wire.Booted, err error) {
	replies := bufio.NewReader(run)
	var machine, have, unpack string
	for { // a login script may print first
		line, err := replies.ReadString('\n')
		if err != nil {
			return booted, err
		}
		if n, _ := fmt.Sscanf(line, "aloft-hello %s %s %s", &machine, &have, &unpack); n == 3 {
			break
		}
	}

	if boot.Digest, err = agents.Digest(); err != nil {
		return booted, err
	}
	if boot.Enrol && have != "none" {
		boot.Digest = have
	}
	identity, err := json.Marshal(boot)
	if err != nil {
		return booted, err
	}
	var binary io.Reader = strings.NewReader("")
	if have != boot.Digest {
		packed, err := agents.Linux(ctx, strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(machine))
		if err != nil {
			return booted, err
		}
		if binary = bytes.NewReader(packed); unpack != "gzip" {
			if binary, err = gzip.NewReader(binary); err != nil {
				return booted, fmt.Errorf("unpacking the agent: %w", err)
			}
		}
	}
	if _, err := io.Copy(run, io.MultiReader(strings.NewReader(boot.Digest+"\n"+string(identity)+"\n"), binary)); err != nil {
		return booted, err
	}
	run.closeWrite()
	return booted, json.NewDecoder(replies).Decode(&booted)
}
