package kubeapi_test

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
)

func idToken(user string, expiry int64) string {
	return "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, expiry)) + "." + user
}

func TestAnOIDCLoginIsRefreshedAndSaved(t *testing.T) {
	const future = 1 << 33
	// One server is both the issuer and the API server. It names each pod after whoever asked.
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case strings.HasSuffix(r.URL.Path, "openid-configuration"):
			fmt.Fprintf(w, `{"token_endpoint":"https://%s/token"}`, r.Host)
		case r.URL.Path == "/token" && r.FormValue("refresh_token") == "first":
			fmt.Fprintf(w, `{"access_token":"a","refresh_token":"second","id_token":%q}`, idToken("ann", future))
		case r.URL.Path == "/token":
			http.Error(w, `{"error":"invalid_grant"}`, http.StatusBadRequest)
		default:
			fmt.Fprint(w, pod(strings.TrimPrefix(filepath.Ext(r.Header.Get("Authorization")), ".")))
		}
	}))
	defer server.Close()
	authority := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	var users, contexts string
	for name, tokens := range map[string][2]string{
		"ann": {idToken("expired", 1), "first"}, "bob": {idToken("bob", future), ""}, "gone": {idToken("expired", 1), "revoked"},
	} {
		contexts += fmt.Sprintf("{name: %s, context: {cluster: c, user: %[1]s}},", name)
		users += fmt.Sprintf(`{name: %s, user: {auth-provider: {name: oidc, config: {client-id: k8s, id-token: %q, refresh-token: %q,
			idp-issuer-url: %q, idp-certificate-authority-data: %s}}}},`, name, tokens[0], tokens[1], server.URL, authority)
	}
	path := filepath.Join(t.TempDir(), "config")
	text := fmt.Sprintf("apiVersion: v1\nkind: Config\nusers: [%s]\ncontexts: [%s]\n"+
		"clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %s}}]", users, contexts, server.URL, authority)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	all, err := kubeapi.LoadContexts(environ.Vars{"KUBECONFIG": path})
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"ann", "bob", "gone"} {
		client, err := all.Connect(name, "ns")
		if err != nil {
			t.Fatal(err)
		}
		got, err := client.Pods().Get(t.Context(), "p")
		if name == "gone" {
			if err == nil || !strings.Contains(err.Error(), "invalid_grant") || !strings.Contains(err.Error(), "log in again") {
				t.Errorf("a revoked login gave %v", err)
			}
		} else if err != nil || got.Name != name {
			t.Errorf("%s was taken for %v (%v)", name, got, err)
		}
	}
	if saved, _ := os.ReadFile(path); !strings.Contains(string(saved), "refresh-token: second") {
		t.Errorf("the new refresh token was not saved:\n%s", saved)
	}
}
