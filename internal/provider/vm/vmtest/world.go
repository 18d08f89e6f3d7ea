// Package vmtest is what the tests of every cloud share: machines with a real sshd on a
// network that has no way out, and the suite that each cloud passes against its fake API.
package vmtest

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
	"github.com/aloft-run/aloft/internal/wire"
)

// World is a network, and a user whose commands run on it.
type World struct {
	*sshhost.Network
	// User's Vars and files are for a fake to fill with credentials and its endpoint.
	User *testenv.User

	t    testing.TB
	seed []byte
	// piped takes the place of Network in a simulation.
	piped *pipeListener
	// down and loseReply are the faults of the API that are the same on every cloud.
	down      atomic.Bool
	loseReply atomic.Pointer[func(*http.Request) bool]
	// delay, if set, says how long the API takes over a request.
	delay func(*http.Request) time.Duration

	mu     sync.Mutex
	leases int
	booted []*VM
	kit    Kit
}

// Kit is what a machine has beyond sshd.
type Kit struct {
	// Docker lists the images in a dockerd of its own.
	Docker []string
	// Programs are scripts on its PATH, by name. Its /var/tmp is its alone.
	Programs map[string]string
}

// NewWorld makes a world with no machines, in which a cloud has the given price list.
func NewWorld(t testing.TB, cloud, prices string) *World {
	t.Helper()
	w := &World{Network: sshhost.NewNetwork(t), t: t, seed: wire.NewKey()}
	// Public addresses are from another range that is never routed.
	if result := testenv.Capture(t, w.Enter(exec.CommandContext(t.Context(), "ip", "address", "add", "198.51.100.1/24", "dev",
		"switch"))); result.Code != 0 {
		t.Fatal(result.Output())
	}
	w.User = testenv.NewUser(t)
	w.User.Wrap = w.Enter
	w.User.Write("~/prices/"+cloud+"/vms.csv", prices)
	w.User.Vars["ALOFT_CATALOG_DIR"] = w.User.Vars.ExpandHome("~/prices")
	w.User.Write("~/.aloft/config.yaml", "tools: {supply: false}\n")
	return w
}

// Serve serves an API where both the user and the machines can reach it, and returns its URL.
func (w *World) Serve(api http.Handler) string {
	handler := http.HandlerFunc(func(res http.ResponseWriter, req *http.Request) {
		if w.delay != nil {
			time.Sleep(w.delay(req))
		}
		switch isLost := w.loseReply.Load(); {
		case w.down.Load():
			res.Header().Set("Retry-After", "0")
			http.Error(res, "the API is down", http.StatusServiceUnavailable)
		case isLost != nil && (*isLost)(req) && w.loseReply.CompareAndSwap(isLost, nil):
			api.ServeHTTP(httptest.NewRecorder(), req)
			http.Error(res, "the reply was lost", http.StatusGatewayTimeout)
		default:
			api.ServeHTTP(res, req)
		}
	})
	if w.IsSimulated() {
		return w.servePiped(handler)
	}
	server := &httptest.Server{Listener: w.Listen(), Config: &http.Server{Handler: handler}}
	server.Start()
	w.AtEnd(server.Close)
	return server.URL
}

// uploads returns how much the user has sent to the machines, in agents.
func (w *World) uploads() int {
	w.t.Helper()
	const sentBytes = 8 // the column, after an interface's name
	agent, err := testenv.Agents(w.t).Linux(w.t.Context(), runtime.GOARCH)
	if err != nil {
		w.t.Fatal(err)
	}
	counters := testenv.Capture(w.t, w.Enter(exec.CommandContext(w.t.Context(), "cat", "/proc/net/dev"))).Stdout
	_, row, _ := strings.Cut(counters, "switch:")
	sent, _ := strconv.Atoi(strings.Fields(row)[sentBytes])
	return (sent + len(agent)/2) / len(agent)
}

// SetDown makes every API answer 503, or mends that.
func (w *World) SetDown(down bool) { w.down.Store(down) }

// LoseReply lets the next request that fits take effect, and answers it with 504.
func (w *World) LoseReply(fits func(*http.Request) bool) { w.loseReply.Store(&fits) }

// LoseState deletes the files of the user's state folder that match a pattern.
func (w *World) LoseState(pattern string) {
	w.t.Helper()
	files, _ := filepath.Glob(filepath.Join(w.User.Vars.StateDir(), pattern))
	for _, file := range files {
		if err := os.Remove(file); err != nil {
			w.t.Fatal(err)
		}
	}
}

// Env is the user as a provider inside the test's process sees them. It can dial only the world's network.
func (w *World) Env(settings *config.Config) provider.Env {
	seed := func(context.Context) ([]byte, error) { return w.seed, nil }
	if w.IsSimulated() {
		return provider.Env{
			Config: settings, Vars: w.User.Vars, StateDir: w.User.Vars.StateDir(), Agents: unsentAgents{}, Dialer: w.piped.dial, LoginSeed: seed,
		}
	}
	env := w.User.ProviderEnv(settings)
	env.Dialer, env.LoginSeed = w.Dial, seed
	return env
}

// VM is a machine. Its methods may be called from a fake's handlers.
type VM struct {
	world *World
	// host is nil in a simulation.
	host            *sshhost.Host
	private, public string
}

// sudo stands in for the real one, which would act on the machine that runs the tests.
const sudo = `#!/bin/sh
[ "$2 $3" = "-l poweroff" ] && exit
case "$*" in *"nft -f -") exec cat >/var/tmp/ruleset; esac
[ "$2" = poweroff ] || { echo "sudo: not on a test host" >&2; exit 1; }
touch /var/tmp/poweroff
`

// Equip applies to the machines that boot from now on.
func (w *World) Equip(kit Kit) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.kit = kit
}

// Boot starts a machine on which a line of authorized_keys opens an account.
func (w *World) Boot(user, key string) *VM {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.IsSimulated() {
		m := &VM{world: w, private: fmt.Sprint("192.0.2.", 10+len(w.booted))}
		m.lease()
		w.booted = append(w.booted, m)
		return m
	}
	if user == "root" { // every host has that one
		user = ""
	}
	gpus := slices.Repeat([]string{"NVIDIA H100"}, 16) // as many as any machine that a test asks for
	m := &VM{world: w, host: w.AddHost(sshhost.Options{Login: user, Key: key, Docker: w.kit.Docker, GPUs: gpus})}
	m.private = m.host.IP
	programs := map[string]string{"sudo": sudo, "poweroff": "#!/bin/sh\nexec sudo -n poweroff\n", "cloud-init": "#!/bin/sh\n"}
	maps.Copy(programs, w.kit.Programs)
	for name, script := range programs {
		if err := os.WriteFile(m.host.Path("bin/"+name), []byte(script), 0o755); err != nil {
			w.t.Error(err)
		}
	}
	m.lease()
	w.booted = append(w.booted, m)
	return m
}

// Booted returns every machine that there has been, oldest first.
func (w *World) Booted() []*VM {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.booted)
}

func (m *VM) lease() {
	m.world.leases++
	m.public = fmt.Sprintf("198.51.100.%d", 10+m.world.leases)
	if m.host != nil {
		m.host.Must("ip address add " + m.public + "/24 dev eth0")
	}
}

// PrivateIP never changes.
func (m *VM) PrivateIP() string { return m.private }

// PublicIP is new at each start, and empty while the machine is off.
func (m *VM) PublicIP() string {
	m.world.mu.Lock()
	defer m.world.mu.Unlock()
	return m.public
}

// Off turns the machine off, if it is on. It keeps its disk.
func (m *VM) Off() {
	m.world.mu.Lock()
	defer m.world.mu.Unlock()
	m.public = ""
	if m.host != nil {
		m.host.PowerOff()
		_ = os.Remove(m.host.Path("var/tmp/poweroff"))
	}
}

// On starts the machine, if it is off.
func (m *VM) On() {
	m.world.mu.Lock()
	defer m.world.mu.Unlock()
	if m.public == "" {
		if m.host != nil {
			m.host.PowerOn()
		}
		m.lease()
	}
}

// Reboot keeps the machine's addresses, and runs a script as root before the public one answers again.
func (m *VM) Reboot(script string) {
	m.world.mu.Lock()
	defer m.world.mu.Unlock()
	m.host.Reboot()
	m.host.Must(script + "\nip address add " + m.public + "/24 dev eth0")
}

// WantsOff reports whether something on the machine has run poweroff.
func (m *VM) WantsOff() bool {
	if m.host == nil {
		return false
	}
	_, err := os.Stat(m.host.Path("var/tmp/poweroff"))
	return err == nil
}

// Read returns the text of a file in the machine's /var/tmp, or "". The machine may be off.
func (m *VM) Read(name string) string {
	text, _ := os.ReadFile(m.host.Path("var/tmp/" + name))
	return string(text)
}

// Must runs a script on the machine as root, and returns its output.
func (m *VM) Must(script string) string { return m.host.Must(script) }
