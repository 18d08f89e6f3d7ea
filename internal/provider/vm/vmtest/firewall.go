package vmtest

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// CheckFirewall holds a cloud that filters nothing to letting in only SSH, the task's ports and the cluster's own nodes.
func (s Subject) CheckFirewall(t *testing.T) {
	testenv.NeedPrograms(t, "nft", "python3")
	w, _ := s.Setup(t)
	w.User.Must(s.Launch("dev", "--num-nodes", "2", "--ports", "8080")...)
	head, worker := w.Booted()[0], w.Booted()[1]
	wantOpen := func(ports map[int]bool) {
		t.Helper()
		// Where the login is not root, the stand-in for sudo has only kept the ruleset.
		head.Must("[ ! -e /var/tmp/ruleset ] || { nft -f /var/tmp/ruleset; rm /var/tmp/ruleset; }")
		for port, open := range ports {
			head.Must(fmt.Sprintf(listen, port))
			worker.Must(fmt.Sprintf(connect, head.PublicIP(), port))
			patience := time.Second
			if open {
				patience = time.Minute
			}
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			conn, err := w.Dial(ctx, "tcp", net.JoinHostPort(head.PublicIP(), fmt.Sprint(port)))
			cancel()
			if err == nil {
				_ = conn.Close()
			}
			if (err == nil) != open {
				t.Errorf("port %d should be open: %t, but connecting from outside gave %v", port, open, err)
			}
		}
	}
	wantOpen(map[int]bool{8080: true, 6379: false})

	w.User.Must(s.Launch("dev", "--num-nodes", "2", "--ports", "9000-9002")...)
	wantOpen(map[int]bool{9001: true})

	head.Reboot(`for node in /root/.aloft-hosts/*/nodes/* /home/*/.aloft-hosts/*/nodes/*; do
  [ ! -d "$node" ] || setpriv --reuid "$(stat -c %u "$node")" "$node/agent/aloft-agent" node-revive "$node" >/dev/null 2>&1
done`) // as cron would
	wantOpen(map[int]bool{8080: true, 6379: false})
}

const (
	// listen returns once a process in the background listens on a port of all addresses.
	listen = `python3 -c '
import os, socket, time
server = socket.create_server(("", %d))
if os.fork() == 0:
    os.setsid(); os.closerange(0, 3); time.sleep(600)'`
	connect = `python3 -c 'import socket; socket.create_connection(("%s", %d), 30)'`
)
