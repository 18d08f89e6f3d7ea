package faults_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

// TestTroubleWithAnAPIServerEndsInAClearError has the secret be the kubeconfig's token too.
func TestTroubleWithAnAPIServerEndsInAClearError(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	for name, trouble := range map[string]struct {
		serve http.HandlerFunc
		cause string
	}{
		// Endless throttling takes a minute to give up on, so this is waited out, to the answer behind it.
		"throttled": {func(w http.ResponseWriter, _ *http.Request) {
			if calls.Add(1) <= 3 {
				w.WriteHeader(http.StatusTooManyRequests)
			} else {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}, "credentials"},
		"stalled": {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "timed out"},
		"cut":     {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "cannot be reached"},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVictim(t)
			server := httptest.NewTLSServer(trouble.serve)
			defer server.Close()
			defer server.CloseClientConnections()
			v.Vars["KUBECONFIG"] = v.Write("kubeconfig", fmt.Sprintf(`
current-context: shaky
contexts: [{name: shaky, context: {cluster: shaky, user: me}}]
clusters: [{name: shaky, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: me, user: {token: %s}}]
`, server.URL, secret))
			v.expect([]string{"launch", "-y", "--infra", "k8s/shaky", "--secret", "KEY", "-c", "dev", "true"}, 1, "shaky", trouble.cause)
			v.expect([]string{"status"}, 0, "No existing clusters")
			v.finish()
		})
	}
}
