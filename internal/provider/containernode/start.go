// Package containernode turns a rented container into a node. Its image needs only a shell and a few usual programs, and
// nothing is downloaded: the start command takes the agent on a mapped port, and runs it only if it has the hash that the
// command names. The agent then serves SSH on that port to the cluster's key alone. So the command holds no secret.
package containernode

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// Shell replaces the image's entrypoint. Its arguments are -c and the StartScript.
	Shell = "/bin/sh"
	// arch is the only one that the listener is written for.
	arch = "amd64"
	// uploadTimeout allows for a slow uplink.
	uploadTimeout = 10 * time.Minute

	cannotStart = "aloft cannot start in this image: "
	wants       = "aloft-wants "
	taken       = "aloft-taken"
)

// startScript is the container's first process, after lines that set its variables. It runs again whenever the container restarts.
// Nothing that a stranger sends is unpacked or run, and no more of it is stored than the size of the agent.
// After a failure it lingers, so that the cloud keeps its log and does not restart it over and over.
const startScript = `fail() { echo "` + cannotStart + `$1" >&2; sleep 300; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }
for tool in sh cat chmod head mkdir mv rm sha256sum sleep; do has $tool || fail "it has no $tool"; done
usable() { mkdir -p -m 711 "$dir" && printf "$listener" >"$dir/listen" && chmod 700 "$dir/listen" && [ -x "$dir/listen" ]; }
for dir in /.aloft /var/tmp/.aloft /tmp/.aloft ""; do
  [ -n "$dir" ] || fail "its user can write and run a program in none of /, /var/tmp and /tmp"
  usable 2>/dev/null && break
done
unpack=cat; if has gzip; then unpack="gzip -dc" agent=$packed; fi
receive='set -- '$agent'; echo "` + wants + `$1"
head -c "$2" >offered && [ "$(sha256sum <offered)" = "$1  -" ] && '$unpack' <offered >agent.new && chmod 755 agent.new &&
  echo '$digest' >digest && mv -f agent.new aloft-agent && echo ` + taken + `
rm -f offered'
until [ -x "$dir/aloft-agent" ]; do (cd "$dir" && ./listen /bin/sh -c "$receive" </dev/null) || sleep 1; done
echo "$key" >"$dir/` + wire.DoorKeyFile + `"
rm -f "$dir/stub.pid"
while :; do "$dir/aloft-agent" container-door "$dir"; sleep 1; done &
exec "$dir/aloft-agent" container-init "$dir"`

// StartScript returns the script that a container must be started with, for a line of authorized_keys to get in.
func StartScript(ctx context.Context, agents provider.Agents, publicKey string) (string, error) {
	packed, err := agents.Linux(ctx, arch)
	if err != nil {
		return "", err
	}
	hash, err := agents.SHA256(ctx, arch)
	if err != nil {
		return "", err
	}
	digest, err := agents.Digest(ctx)
	if err != nil {
		return "", err
	}
	size := binary.LittleEndian.Uint32(packed[len(packed)-4:]) // gzip ends with the size of what it holds
	return fmt.Sprintf("agent='%s %d' packed='%x %d' digest=%s key=%s\nlistener='%s'\n%s", hash, size, sha256.Sum256(packed), len(packed),
		shellquote.Word(digest), shellquote.Word(publicKey), forPrintf(listener(wire.DoorPort)), startScript), nil
}

// Supply sends the agent through a connection to a container's port, unless the agent itself answers there.
// It closes the connection. The other end has a limited time to speak first.
func Supply(ctx context.Context, conn net.Conn, agents provider.Agents, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	silence := time.AfterFunc(patience, cancel)
	replies := bufio.NewScanner(conn)
	replies.Scan()
	silence.Stop()
	hash, isWanted := strings.CutPrefix(replies.Text(), wants)
	if strings.HasPrefix(replies.Text(), "SSH-") {
		return nil
	} else if !isWanted {
		return fmt.Errorf("the container does not answer on its port %d", wire.DoorPort)
	}
	agent, err := agentWithHash(ctx, agents, hash)
	if err != nil {
		return err
	}
	if _, err := io.Copy(conn, agent); err != nil {
		return fmt.Errorf("sending the agent: %w", err)
	}
	replies.Scan()
	if replies.Text() != taken {
		return fmt.Errorf("the container did not take the agent: %w", io.ErrUnexpectedEOF)
	}
	return nil
}

func agentWithHash(ctx context.Context, agents provider.Agents, hash string) (io.Reader, error) {
	packed, err := agents.Linux(ctx, arch)
	if err != nil || hash == fmt.Sprintf("%x", sha256.Sum256(packed)) {
		return bytes.NewReader(packed), err
	}
	if unpacked, err := agents.SHA256(ctx, arch); err != nil {
		return nil, err
	} else if hash != unpacked {
		return nil, provider.Errorf(provider.TheRequest,
			"the container takes only the agent of the version of aloft that made it; remove it with `aloft down`, and launch again")
	}
	return gzip.NewReader(bytes.NewReader(packed))
}
