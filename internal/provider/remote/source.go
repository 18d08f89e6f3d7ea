package remote

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// listenTimeout is how long a machine that has the agent may take to start sharing it.
	listenTimeout = 20 * time.Second
	// shareLinger keeps one server for machines that come up one after another.
	shareLinger = time.Second
)

// shareScript waits for a line, so that it can be started while the agent is still on its way. It shares only the agent named $want.
const shareScript = `read -r _ && cd "$dir" && read -r have <digest && [ "$have" = "$want" ] && exec ./aloft-agent share .`

type sourceKey struct{ group, arch string }

// source is the machine from which the others of its group and architecture fetch the agent.
type source struct {
	key     sourceKey
	machine Machine
	// ready is closed once the machine has the agent, or err says why it will not.
	ready chan struct{}
	err   error

	mu     sync.Mutex
	server *server
}

// server is one run of shareScript.
type server struct {
	run *stream
	// listening is closed once address or err is set.
	listening chan struct{}
	address   wire.Share
	err       error
	// users is guarded by the source's lock.
	users int
}

// Suggest names a machine that may have the agent for a GOARCH already. If it turns out not to, the agent is uploaded to another.
func (in *Installer) Suggest(m Machine, arch string) {
	if src, isOwn := in.sourceFor(m, arch); isOwn {
		src.markReady(nil)
	}
}

// sourceFor makes a machine the source if there is none. The caller must then call markReady.
func (in *Installer) sourceFor(m Machine, arch string) (src *source, isOwn bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	key := sourceKey{m.Peers.Group, arch}
	if src = in.sources[key]; src != nil && !src.hasFailed() {
		return src, false
	}
	src = &source{key: key, machine: m, ready: make(chan struct{})}
	if key.group != "" {
		in.sources[key] = src
	}
	return src, true
}

func (in *Installer) forget(src *source) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.sources[src.key] == src {
		delete(in.sources, src.key)
	}
}

func (src *source) markReady(err error) {
	src.err = err
	close(src.ready)
}

func (src *source) hasFailed() bool {
	select {
	case <-src.ready:
		return src.err != nil
	default:
		return false
	}
}

// share has the source serve the agent until release is called.
func (src *source) share(ctx context.Context, digest string) (address wire.Share, release func(), err error) {
	src.mu.Lock()
	if src.server == nil {
		script := src.machine.Setup + "\nwant=" + shellquote.Word(digest) + "\n" + shareScript
		// It serves others too, so it must not end with the first that asks.
		src.server = &server{run: begin(context.WithoutCancel(ctx), src.machine.Shell, script), listening: make(chan struct{})}
		go src.server.listen(src)
	}
	server := src.server
	server.users++
	src.mu.Unlock()

	release = func() { time.AfterFunc(shareLinger, func() { src.release(server) }) }
	select {
	case <-server.listening:
		err = server.err
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		src.release(server)
		return address, nil, err
	}
	return server.address, release, nil
}

func (src *source) release(server *server) {
	src.mu.Lock()
	defer src.mu.Unlock()
	if server.users--; server.users == 0 {
		src.server = nil
		server.run.finish()
	}
}

func (s *server) listen(src *source) {
	defer close(s.listening)
	<-src.ready
	if src.err != nil {
		s.err = src.err
		return
	}
	defer time.AfterFunc(listenTimeout, func() { _ = s.run.Close() }).Stop()
	request, _ := json.Marshal(src.machine.Peers.Share) // plain structs always encode
	// In the background, as what a login script prints must be read before the script takes its input.
	go fmt.Fprintf(s.run, "\n%s\n", request) // reading reports a failure
	words, err := expect(bufio.NewReader(s.run), wire.Sharing, 2)
	s.err = err
	if err != nil {
		return
	}
	if _, s.err = netip.ParseAddr(words[0]); s.err == nil {
		s.address.IP = words[0]
		s.address.Port, s.err = strconv.Atoi(words[1])
	}
}
