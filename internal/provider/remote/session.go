package remote

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/aloft-run/aloft/internal/wire"
)

// installScript greets, and then reads a line that says where the agent comes from: "keep", "upload" or "fetch". After a fetch
// it says how that went, and reads another such line. Then come a request, and the binary if it is uploaded.
// The agent is run in $dir, with the script's own arguments and the request as its input, unless that is empty.
//
// An upload needs only cat, chmod, mv and rm beyond sh. A lost connection looks like the end of the input, so the binary is
// installed only once it has given its own checksum. What is fetched has crossed a network that others share, so it is not
// run until sha256sum has vouched for it. A fetch gives up after 3 seconds without a connection, and after a minute in all.
const installScript = `set -e
[ -d "$dir" ] || (umask 077; mkdir -p "$dir")
cd "$dir"
has() { command -v "$1" >/dev/null 2>&1; }
arch=$(uname -m 2>/dev/null) || read -r arch </proc/sys/kernel/arch
have=none; if [ -x aloft-agent ] && [ -s aloft-agent ] && [ -s digest ]; then read -r have <digest; fi
unpack=cat; if has gzip; then unpack=gzip; fi
fetcher=none; if has sha256sum && has timeout; then if has bash; then fetcher=bash; elif has nc; then fetcher=nc; fi; fi
printf '\naloft-hello %s %s %s %s\n' "$arch" "$have" "$unpack" "$fetcher"
fetch() (
  ulimit -f 65536
  if [ $fetcher = nc ]; then exec timeout 60 nc -w 3 "$1" "$2"; fi
  timeout 3 bash --norc -pc ': </dev/tcp/$0/$1' "$1" "$2" && exec timeout 60 bash --norc -pc 'exec cat </dev/tcp/$0/$1' "$1" "$2"
)
accept() { mv -f agent.$$ aloft-agent; echo "$digest" >digest; echo aloft-installed yes; }
read -r how digest sum host port
if [ "$how" = fetch ]; then
  if fetch "$host" "$port" </dev/null >agent.$$ 2>/dev/null && [ "$(sha256sum <agent.$$)" = "$sum  -" ]; then
    chmod 755 agent.$$
    accept
  else
    rm -f agent.$$
    echo aloft-installed no
  fi
  read -r how digest sum
fi
read -r request
if [ "$how" = upload ]; then
  if [ $unpack = gzip ]; then gzip -dc >agent.$$; else cat >agent.$$; fi || { rm -f agent.$$; exit 1; }
  chmod 755 agent.$$
  if [ "$(./agent.$$ checksum .)" != "$sum" ]; then
    rm -f agent.$$
    echo "the agent did not arrive whole, or cannot run in $dir" >&2
    exit 1
  fi
  accept
fi
[ -z "$request" ] || printf '%s\n' "$request" | ./aloft-agent "$@"
`

const noAgent = "none"

// session is one run of installScript.
type session struct {
	installer *Installer
	machine   Machine
	run       *stream
	replies   *bufio.Reader

	// arch is a GOARCH. have and want are digests.
	arch, have, want    string
	canUnpack, canFetch bool
	// onUpload, if set, is called as an upload begins.
	onUpload func()
}

// open starts the script, and returns once it has greeted.
func (in *Installer) open(ctx context.Context, m Machine) (*session, error) {
	digest, err := in.Digest(ctx)
	if err != nil {
		return nil, err
	}
	return in.greet(m, digest, begin(ctx, m.Shell, m.Setup+"\n"+installScript))
}

func (in *Installer) greet(m Machine, digest string, run *stream) (*session, error) {
	s := &session{installer: in, machine: m, run: run, replies: bufio.NewReader(run), want: digest}
	hello, err := expect(s.replies, "aloft-hello", 4)
	if err != nil {
		defer run.Close()
		return nil, run.explain(err)
	}
	s.arch = GoArch(hello[0])
	s.have, s.canUnpack, s.canFetch = hello[1], hello[2] == "gzip", hello[3] != "none"
	if s.have == digest {
		in.Suggest(m, s.arch)
	}
	return s, nil
}

// GoArch turns what `uname -m` prints into a GOARCH.
func GoArch(machine string) string {
	return strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(machine)
}

// expect returns the words that follow a keyword, and skips other lines, which a login script may print.
func expect(replies *bufio.Reader, keyword string, count int) ([]string, error) {
	for {
		line, err := replies.ReadString('\n')
		if err != nil {
			return nil, err
		}
		if words := strings.Fields(line); len(words) == count+1 && words[0] == keyword {
			return words[1:], nil
		}
	}
}

// supply gives the machine the agent if it lacks it. An upload ends the script's input, so the request goes with it.
func (s *session) supply(ctx context.Context, request []byte) (uploaded bool, err error) {
	// Each source that is lost costs the others a wait, so they soon stop looking for another.
	const maxSources = 3
	if s.have == s.want {
		return false, nil
	}
	for range maxSources {
		src, isOwn := s.installer.sourceFor(s.machine, s.arch)
		if isOwn {
			err := s.upload(ctx, request)
			src.markReady(err)
			return true, err
		} else if !s.canFetch {
			break
		}
		if address, release, err := src.share(ctx, s.want); err == nil {
			err = s.fetch(ctx, address)
			release()
			if err != nil || s.have == s.want {
				return false, err
			}
			break
		} else if ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		s.installer.forget(src)
	}
	return true, s.upload(ctx, request)
}

// fetch leaves s.have as it was if the agent could not be had from the peer.
func (s *session) fetch(ctx context.Context, from wire.Share) error {
	hash, err := s.installer.agents.SHA256(ctx, s.arch)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintln(s.run, "fetch", s.want, hash, from.IP, from.Port); err != nil {
		return err
	}
	return s.awaitInstalled()
}

func (s *session) upload(ctx context.Context, request []byte) error {
	packed, err := s.installer.agents.Linux(ctx, s.arch)
	if err != nil {
		return err
	}
	if s.onUpload != nil {
		s.onUpload()
	}
	var binary io.Reader = bytes.NewReader(packed)
	if !s.canUnpack {
		if binary, err = gzip.NewReader(binary); err != nil {
			return fmt.Errorf("unpacking the agent: %w", err)
		}
	}
	if err := s.sendLast("upload "+s.want+" "+wire.ChecksumInGzip(packed), request, binary); err != nil {
		return err
	}
	return s.awaitInstalled()
}

func (s *session) awaitInstalled() error {
	answer, err := expect(s.replies, "aloft-installed", 1)
	if err == nil && answer[0] == "yes" {
		s.have = s.want
	}
	return err
}

// sendLast sends the rest of the script's input.
func (s *session) sendLast(how string, request []byte, binary io.Reader) error {
	defer s.run.closeWrite()
	_, err := fmt.Fprintf(s.run, "%s\n%s\n", how, request)
	if err == nil && binary != nil {
		_, err = io.Copy(s.run, binary)
	}
	return err
}
