package dashboard_test

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/local"
	"github.com/aloft-run/aloft/internal/server"
	"github.com/aloft-run/aloft/internal/server/dashboard"
	"github.com/aloft-run/aloft/internal/testenv"
)

// switchable is this machine as a team's server may use it, with nodes that claim to be off when they are told to stop.
type switchable struct {
	provider.Provider
	off *atomic.Bool
}

func (s switchable) Traits() provider.Traits {
	traits := s.Provider.Traits()
	traits.OnClient = false
	return traits
}

func (switchable) CanStop(provider.Offer) error { return nil }

func (s switchable) Stop(context.Context, provider.Ref, event.Sink) error {
	s.off.Store(true)
	return nil
}

func (s switchable) Ensure(ctx context.Context, spec provider.Spec, events event.Sink) ([]provider.Node, error) {
	s.off.Store(false)
	return s.Provider.Ensure(ctx, spec, events)
}

func (s switchable) Inspect(ctx context.Context, ref provider.Ref) (provider.Inventory, error) {
	found, err := s.Provider.Inspect(ctx, ref)
	for i := 0; i < len(found.Nodes) && s.off.Load(); i++ {
		found.Nodes[i].Stopped, found.Nodes[i].Problem = true, "it is stopped"
	}
	return found, err
}

// serveTeam runs a team's server in this process, as no infrastructure that a test can reach has a way to stop.
func serveTeam(t *testing.T, off *atomic.Bool) *testenv.APIServer {
	host, admin := testenv.NewUser(t), testenv.NewUser(t)
	descriptor := local.Describe()
	descriptor.New = func(env provider.Env) provider.Provider { return switchable{local.New(env), off} }
	service := api.New(host.Vars.StateDir(), testenv.Agents(t), descriptor)
	t.Cleanup(func() { _ = service.Close() })
	s, err := server.New(t.Context(), server.Options{
		Service: service, Vars: host.Vars, Owner: api.Caller{ID: "root", Name: "root"},
		Pages: dashboard.Handler(), Log: slog.New(slog.DiscardHandler),
		LoadConfig: func() (*config.Config, error) { return config.Empty(service.Providers(), host.Vars), nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	token := auth.NewSecret()
	if _, err := s.AdmitOwner(t.Context(), token, "root's"); err != nil {
		t.Fatal(err)
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(t.Context()))
	ended, endpoint := make(chan error), "http://"+listener.Addr().String()
	go func() { ended <- s.Serve(ctx, listener) }()
	admin.Vars["SKYPILOT_API_SERVER_ENDPOINT"], admin.Vars["SKYPILOT_SERVICE_ACCOUNT_TOKEN"] = endpoint, token
	t.Cleanup(func() {
		admin.Run("down", "--all-users", "--yes") // the host's own cleanup reports what is left
		delete(admin.Vars, "SKYPILOT_API_SERVER_ENDPOINT")
		delete(admin.Vars, "SKYPILOT_SERVICE_ACCOUNT_TOKEN")
		stop()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	return &testenv.APIServer{Admin: admin, Endpoint: endpoint, Token: token}
}

// useInRow is use for a button in the row of a table that has a text.
func (b tab) useInRow(row, button string) {
	b.t.Helper()
	b.await(`(e => (e?.focus(), e === document.activeElement))`+
		`([...`+find+`?.querySelectorAll('button') ?? []].find((e) => e.textContent === %s))`,
		"tbody tr", row, button)
	b.press("\r")
}

func TestButtonsThatChangeThings(t *testing.T) {
	t.Parallel()
	b := newBrowser(t)
	var off atomic.Bool
	team := serveTeam(t, &off)
	ann := team.NewMember("ann", "user")
	ann.Must("launch", "-y", "-c", "dev", "--config", "tools.supply=false")
	b.open(team.Admin.Must("dashboard", "--no-browser"))
	annGets := func(pattern string, args ...string) {
		t.Helper()
		testenv.Match(t, ann.Run(args...).Output(), pattern)
	}

	b.step("a cluster is stopped and started", func() {
		b.sees("td", "dev")
		b.press("gc")
		b.sees("h1", "Clusters")
		for _, turn := range []struct {
			button, toast string
			off           bool
		}{{"Stop", "dev has stopped.", true}, {"Start", "dev is up.", false}} {
			b.useInRow("dev", turn.button)
			b.sees("dialog", "It belongs to ann.")
			b.use("dialog button", turn.button)
			b.sees("body", turn.toast)
			if off.Load() != turn.off {
				t.Errorf("%s did not reach the provider", turn.button)
			}
		}
		annGets(`^dev .*UP`, "status")
	})

	b.step("a placed controller's endpoints are where it says", func() {
		shown := must(b, script[string](`(async () => {
			const { endpoint, loadServices } = await import('/assets/pages/services.js');
			const real = window.fetch;
			const results = {
				'/api/v1/services/status': [{ name: 'a', port: 1, tls: true }, { name: 'b', port: 2 }, { name: 'c', port: 3 }],
				'/api/v1/services/addresses': { controller: 'placed', ports: { 1: 'balancer.test:1', 2: 'http://ingress.test/2' } },
			};
			window.fetch = async (path, options) => (results[path] ? Response.json({ result: results[path] }) : real(path, options));
			return (await loadServices().finally(() => { window.fetch = real; })).map(endpoint).join();
		})()`))
		if want := "https://balancer.test:1,http://ingress.test/2,aloft serve status --endpoint c"; shown != want {
			t.Errorf("the endpoints are %s, want %s", shown, want)
		}
	})

	b.step("a role is changed", func() {
		b.press("gu")
		b.useInRow("ann", "Change role")
		b.await(`document.activeElement.name === 'role'`)
		b.press("V")
		b.use("dialog button", "Save")
		b.sees("td", "Viewer")
		annGets("yours is viewer", "down", "-y", "dev")
	})

	b.step("a user is shut out and let back in", func() {
		for _, turn := range [][2]string{{"Disable", "ann is disabled."}, {"Enable", "ann is enabled."}} {
			b.useInRow("ann", turn[0])
			b.use("dialog button", turn[0])
			b.sees("body", turn[1])
			annGets("sign in", "status")
		}
		ann.Vars["SKYPILOT_SERVICE_ACCOUNT_TOKEN"] = team.Admin.Must("api", "tokens", "create", "--user", "ann")
		annGets("^dev ", "status")
	})

	b.step("a token is revoked", func() {
		b.press("gt")
		b.useInRow("ann", "Revoke")
		b.use("dialog button", "Revoke")
		b.sees("body", "is revoked.")
		annGets("was revoked", "status")
	})
}
