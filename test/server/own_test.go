package server_test

import (
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestAsyncStartsAPrivateServer(t *testing.T) {
	t.Parallel()
	user := testenv.NewUser(t)
	t.Cleanup(func() { says(t, user.Must("api", "stop"), "has stopped") })
	user.Write("project/notes", "as it was submitted")
	out := user.Must("launch", "-y", "-c", "dev", "--infra", "local", "--workdir", "project", "--async", "cat notes")
	user.Write("project/notes", "changed since")
	says(t, user.Must("api", "logs", regexp.MustCompile(`api logs (\w+)`).FindStringSubmatch(out)[1]), "Job submitted, ID: 1")
	says(t, user.Must("logs", "dev"), "as it was submitted")
	says(t, user.Must("api", "info"), "commands run on this machine")
}

// The identity provider's part is tested in the server's own package. Here a token stands in for the browser's session.
func TestSigningInWithABrowser(t *testing.T) {
	t.Parallel()
	admin, user := testenv.NewUser(t), testenv.NewUser(t)
	admin.Write("~/.sky/config.yaml", "api_server: {public_url: 'http://127.0.0.1', oidc: {issuer: 'http://127.0.0.1', client_id: aloft}}")
	server := admin.StartAPIServer()
	opened := filepath.Join(user.Home, "opened")
	user.Vars["BROWSER"] = user.Write("browser", "#!/bin/sh\necho \"$1\" >"+opened+".part && mv "+opened+".part "+opened)
	_ = os.Chmod(user.Vars["BROWSER"], 0o700)
	wait := background(t, user.Command("api", "login", "-e", server.Endpoint), "shows the code")
	var address []byte
	testenv.Eventually(t, time.Minute, func() (err error) {
		address, err = os.ReadFile(opened)
		return err
	})
	page, form, _ := strings.Cut(strings.TrimSpace(string(address)), "?")
	approval, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, page, strings.NewReader(form))
	approval.Header = http.Header{"Authorization": {"Bearer " + server.Token}, "Content-Type": {"application/x-www-form-urlencoded"}}
	response, err := http.DefaultClient.Do(approval)
	if err != nil {
		t.Fatal(err)
	}
	_ = response.Body.Close()
	out, _ := wait()
	says(t, out, "as tester (admin)")
	says(t, admin.Must("api", "tokens"), "aloft api login")
	user.Must("api", "logout")
	if strings.Contains(admin.Must("api", "tokens"), "aloft api login") {
		t.Error("signing out left the token alive")
	}
}

func TestTLSAndSigningOut(t *testing.T) {
	t.Parallel()
	admin, lender := testenv.NewUser(t), httptest.NewTLSServer(nil)
	lender.Close()
	key, _ := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	certificate := admin.Write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))
	admin.Write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	refused(t, admin, "TLS certificate", "api", "start", "--port", "0", "--tls-cert", "key.pem", "--tls-key", "key.pem")
	refused(t, admin, "rbac.roles", "api", "start", "--port", "0", "--config", "rbac.roles={user: {permissions: {allowlist: []}}}")
	server := admin.StartAPIServer("--tls-cert", "cert.pem", "--tls-key", "key.pem")

	admin.Must("api", "users", "add", "ci", "--service-account", "--role", "viewer")
	token := strings.TrimSpace(admin.Must("api", "tokens", "create", "--user", "ci", "--expires", "1d"))
	user := testenv.NewUser(t)
	refused(t, user, "--ca-cert", "api", "login", "-e", server.Endpoint, "--token", token)
	says(t, user.Must("api", "login", "-e", server.Endpoint+"/", "--token", token, "--ca-cert", certificate), "as ci (viewer)")
	refused(t, user, "needs the role user", "launch", "-y")
	admin.Must("api", "tokens", "revoke", token)
	refused(t, user, "was revoked", "status")
	admin.Must("api", "stop")
	refused(t, user, "could not be reached", "status")
	user.Must("api", "logout")
	user.Must("status")
}
