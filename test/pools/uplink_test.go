package pools_test

import (
	"runtime"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

func TestTheAgentIsUploadedToOneHostUnlessTheOthersCannotFetchIt(t *testing.T) {
	const dropSharing = `PATH=$PATH:/usr/sbin nft 'table inet test { chain in { type filter hook input priority 0; tcp dport 28999 drop; }; }'`
	for name, test := range map[string]struct {
		prepare string
		uploads int
	}{"open": {"true", 1}, "firewalled": {dropSharing, 3}} {
		t.Run(name, func(t *testing.T) {
			network, user := lab(t, sshhost.Options{}, sshhost.Options{}, sshhost.Options{})
			agent, err := testenv.Agents(t).Linux(t.Context(), runtime.GOARCH)
			if err != nil {
				t.Fatal(err)
			}
			for _, host := range network.Hosts {
				host.Must(test.prepare)
			}
			want(t, user.Must(launch("dev", "--num-nodes", "3", "echo hi")...), `(?s)(\) hi\n.*){3}`)
			var sent int
			for _, host := range network.Hosts {
				sent += host.Uplink.Bytes()
			}
			if (sent+len(agent)/2)/len(agent) != test.uploads {
				t.Errorf("the launch sent %d bytes, which is not %d agents of %d", sent, test.uploads, len(agent))
			}
		})
	}
}
