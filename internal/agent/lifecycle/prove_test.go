package lifecycle

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/peers"
	"github.com/aloft-run/aloft/internal/wire"
)

// apiAnswering serves each status in turn, and the last one from then on.
func apiAnswering(t *testing.T, statuses ...int) wire.HTTPCall {
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(statuses[min(int(calls.Add(1)), len(statuses))-1])
		fmt.Fprint(w, "may read")
	}))
	t.Cleanup(server.Close)
	return wire.HTTPCall{Method: http.MethodGet, URL: server.URL}
}

// machineLife is a head whose host's command writes the ending that it is given to the file ended.
func machineLife(t *testing.T, powerOffProblem string) *Manager {
	dir := nodedir.Dir(t.TempDir())
	boot := wire.Boot{Teardown: wire.Recipe{Command: []string{"sh", "-c", `cat >"$0"`, dir.Path("ended")}}, PowerOffProblem: powerOffProblem}
	return Open(Node{Dir: dir, Identity: nodedir.Identity{Boot: boot}, Workers: peers.NewPool(wire.NodeKeys{})})
}

func TestArmingNeedsProof(t *testing.T) {
	const noSudo = "no sudo"
	calling := func(proof wire.Proof, orPowerOff bool) wire.Recipe {
		proof.Advice = "grant it"
		return wire.Recipe{Calls: []wire.HTTPCall{proof.Call}, Proof: &proof, OrPowerOff: orPowerOff}
	}
	for name, c := range map[string]struct {
		recipe                  wire.Recipe
		powerOffProblem, reason string
	}{
		"refused":          {calling(wire.Proof{Call: apiAnswering(t, 403)}, false), "", "403 Forbidden: may read; grant it"},
		"not found":        {calling(wire.Proof{Call: apiAnswering(t, 404)}, false), "", "not found"},
		"too few rights":   {calling(wire.Proof{Call: apiAnswering(t, 200), Says: "may delete"}, false), "", "refused may delete"},
		"late grant":       {calling(wire.Proof{Call: apiAnswering(t, 403, 403, 200), GrantDelay: time.Minute}, false), "", ""},
		"throttled":        {calling(wire.Proof{Call: apiAnswering(t, 429, 503, 200)}, false), "", ""},
		"fallback":         {calling(wire.Proof{Call: apiAnswering(t, 403)}, true), "", ""},
		"no fallback":      {calling(wire.Proof{Call: apiAnswering(t, 403)}, true), noSudo, "403"},
		"cannot power off": {wire.Recipe{PowerOff: true}, noSudo, noSudo},
	} {
		life := machineLife(t, c.powerOffProblem)
		_, err := life.setPolicy(t.Context(), wire.Policy{Autodown: &wire.Autodown{Idle: time.Hour, Recipes: []wire.Recipe{c.recipe}}})
		armed := life.state.Policy.Autodown != nil
		if armed != (c.reason == "") || armed != (err == nil) || !strings.Contains(fmt.Sprint(err), c.reason) {
			t.Errorf("%s: armed is %t, and the error is %v; want the reason %q", name, armed, err, c.reason)
		}
	}
}

func TestARecipeThatKeepsFailingPowersOff(t *testing.T) {
	for status, wantAttempts := range map[int]int{http.StatusForbidden: 1, http.StatusServiceUnavailable: attemptsBeforePowerOff} {
		life, recipe := machineLife(t, ""), wire.Recipe{Calls: []wire.HTTPCall{apiAnswering(t, status)}}
		if err := life.update(func() { life.state.Ending = &wire.Ending{} }); err != nil {
			t.Fatal(err)
		}
		if life.followOrPowerOff(t.Context(), recipe, wire.Ending{}, 100) == nil {
			t.Error("a machine that is billed while it is off was turned off")
		}
		recipe.OrPowerOff = true
		for attempt := 1; attempt <= wantAttempts; attempt++ {
			if err := life.followOrPowerOff(t.Context(), recipe, wire.Ending{}, attempt); (err == nil) != (attempt == wantAttempts) {
				t.Fatalf("attempt %d with status %d: %v", attempt, status, err)
			}
		}
		var ending wire.Ending
		if text, _ := os.ReadFile(life.node.Dir.Path("ended")); json.Unmarshal(text, &ending) != nil || !ending.PowerOff {
			t.Errorf("the host was asked for %q", text)
		}
		if Open(life.node).state.Ending != nil {
			t.Error("the machine would turn itself off as soon as it is started")
		}
	}
}

// Go reads the proxy's address and the system's authorities only once, so this test runs in a process of its own.
func TestCallsInABareImageBehindAProxy(t *testing.T) {
	const marker = "ALOFT_TEST_BARE_IMAGE"
	if os.Getenv(marker) == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = []string{marker + "=1", "SSL_CERT_FILE=" + os.DevNull, "SSL_CERT_DIR=" + t.TempDir(), "HOME=" + t.TempDir()}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	asked := make(chan string, 1)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.Method + " " + r.Host
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer proxy.Close()
	t.Setenv("HTTPS_PROXY", proxy.URL)
	// This address is the proxy's own, in a form that Go does not exempt as it does 127.0.0.1.
	api := strings.Replace(proxy.Listener.Addr().String(), "127.0.0.1", "0.0.0.0", 1)
	_, err := fetch(t.Context(), wire.HTTPCall{Method: http.MethodGet, URL: "https://" + api})
	if len(asked) == 0 || <-asked != "CONNECT "+api {
		t.Errorf("the call did not go through the proxy: %v", err)
	}

	transport, err := transportFor(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+api, nil), "")
	if err != nil {
		t.Fatal(err)
	}
	for root := range bundle.Roots() {
		if certificate, err := x509.ParseCertificate(root.Certificate); err == nil && root.Constraint == nil {
			options := x509.VerifyOptions{Roots: transport.TLSClientConfig.RootCAs, CurrentTime: certificate.NotBefore}
			if _, err := certificate.Verify(options); err != nil {
				t.Fatalf("%s is not trusted: %v", certificate.Subject, err)
			}
		}
	}
}

func TestAReportThatCannotBeMadeDoesNotKeepTheMachines(t *testing.T) {
	for status, wantReport := range map[int]bool{http.StatusOK: true, http.StatusForbidden: false} {
		life, call := machineLife(t, ""), apiAnswering(t, status)
		recipes := []wire.Recipe{{PowerOff: true, Proof: &wire.Proof{Call: call, OfReport: true}}}
		result, err := life.setPolicy(t.Context(), wire.Policy{Autodown: &wire.Autodown{Idle: time.Hour, Recipes: recipes, Report: &call}})
		if strings.Contains(result.ReportProblem, "403 Forbidden") == wantReport {
			t.Errorf("with status %d the client is told %q", status, result.ReportProblem)
		}
		if armed := life.state.Policy.Autodown; err != nil || (armed.Report != nil) != wantReport {
			t.Errorf("with status %d the policy is %+v: %v", status, armed, err)
		}
	}
}
