package server

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/server/client"
	"github.com/aloft-run/aloft/internal/server/protocol"
	"github.com/aloft-run/aloft/internal/store"
)

// fixture is a team's server that has no infrastructure.
type fixture struct {
	*Server
	t   *testing.T
	url string
}

// start takes the server's config, in which $URL stands for its address.
func start(t *testing.T, settings string, factories ...provider.Factory) *fixture {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{t: t, url: "http://" + listener.Addr().String()}
	vars := environ.Vars{"HOME": t.TempDir(), "SKYPILOT_CONFIG": "config.yaml", OIDCSecretVar: "client-secret"}
	service := api.New(vars.StateDir(), nil, descriptorsOf(factories)...)
	files := fstest.MapFS{"config.yaml": {Data: []byte(strings.ReplaceAll(settings, "$URL", f.url))}}
	f.Server, err = New(t.Context(), Options{
		Service: service, Vars: vars, Owner: api.Caller{ID: "root", Name: "root"}, Log: slog.New(slog.DiscardHandler),
		LoadConfig: func() (*config.Config, error) {
			return config.Load(config.Sources{Vars: vars, ReadFile: files.ReadFile})
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- f.Serve(t.Context(), listener) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
		_ = service.Close()
	})
	return f
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f *fixture) member(name string, role auth.Role) auth.MintedToken {
	user := must(f.Service.AddUser(f.t.Context(), api.Call{}, api.AddUserRequest{Name: name, Role: role}, nil))
	return must(f.Service.Accounts.Mint(f.t.Context(), auth.Grant{UserID: user.ID, Label: "label-of-" + name}))
}

func (f *fixture) client(secret string) *api.Client {
	c := must(client.New(client.Login{Endpoint: f.url, Token: secret}))
	f.t.Cleanup(c.Close)
	return api.NewClient(c)
}

// visit is one HTTP request. Its header is pairs of a name and a value.
func (f *fixture) visit(browser *http.Client, method, path string, body io.Reader, header ...string) (status int, text string) {
	f.t.Helper()
	if strings.HasPrefix(path, "/") {
		path = f.url + path
	}
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	defer cancel()
	request := must(http.NewRequestWithContext(ctx, method, path, body))
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := browser.Do(request)
	if err != nil {
		f.t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func plain() *http.Client {
	return &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

func newBrowser() *http.Client { return &http.Client{Jar: must(cookiejar.New(nil))} }

func (f *fixture) post(secret, operation, body string) (int, string) {
	f.t.Helper()
	return f.visit(plain(), http.MethodPost, protocol.Prefix+operation, strings.NewReader(body), "Authorization", "Bearer "+secret)
}

func (f *fixture) submit(browser *http.Client, path string, form url.Values, header ...string) (int, string) {
	f.t.Helper()
	return f.visit(browser, http.MethodPost, path, strings.NewReader(form.Encode()),
		append(header, "Content-Type", "application/x-www-form-urlencoded")...)
}

// signedInAs returns the name of the user whose session a browser has, or "".
func (f *fixture) signedInAs(browser *http.Client) string {
	var answer struct{ Result api.Identity }
	_, text := f.visit(browser, http.MethodPost, protocol.Prefix+"me/describe", nil)
	_ = json.Unmarshal([]byte(text), &answer)
	return answer.Result.Name
}

func TestTokensEnd(t *testing.T) {
	t.Parallel()
	f, ctx := start(t, ""), t.Context()
	admin := f.client(f.member("admin", auth.Admin).Secret)
	for name, end := range map[string]func(auth.MintedToken) string{
		"revoked": func(token auth.MintedToken) string {
			must(admin.RevokeToken(ctx, api.Call{}, api.RevokeTokenRequest{ID: token.ID}, nil))
			return token.Secret
		},
		"disabled": func(token auth.MintedToken) string {
			must(admin.SetUser(ctx, api.Call{}, api.SetUserRequest{Name: "DISABLED", Disabled: new(true)}, nil))
			return token.Secret
		},
		"expired": func(token auth.MintedToken) string {
			return must(f.Service.Accounts.Mint(ctx, auth.Grant{UserID: token.User.ID, Life: time.Nanosecond})).Secret
		},
		"hashed": func(token auth.MintedToken) string { return auth.HashSecret(token.Secret) },
	} {
		token := f.member(name, auth.User)
		if before, _ := f.post(token.Secret, "me/describe", ""); before != http.StatusOK {
			t.Errorf("before it was %s: status %d", name, before)
		}
		if after, _ := f.post(end(token), "me/describe", ""); after != http.StatusUnauthorized {
			t.Errorf("once %s: status %d", name, after)
		}
	}
	if _, err := admin.SetUser(ctx, api.Call{}, api.SetUserRequest{Name: "admin", Role: auth.Viewer}, nil); !errcode.Is(err, errcode.Invalid) {
		t.Errorf("an admin who demotes themselves got %v", err)
	}
}

func TestRevokedOwnersTokenStaysRevoked(t *testing.T) {
	t.Parallel()
	f, ctx := start(t, ""), t.Context()
	first, second := auth.NewSecret(), auth.NewSecret()
	for i, step := range []struct {
		secret string
		want   bool
	}{{first, true}, {first, true}, {second, true}, {first, false}, {second, true}} {
		if got := must(f.AdmitOwner(ctx, step.secret, AdminTokenVar)); got != step.want {
			t.Errorf("start %d: admitted is %t", i, got)
		}
	}
}

func TestPrivateServerExitsOnlyWhenIdle(t *testing.T) {
	t.Parallel()
	vars := environ.Vars{"HOME": t.TempDir()}
	service := api.New(vars.StateDir(), nil)
	defer service.Close()
	s := must(New(t.Context(), Options{
		Service: service, Vars: vars, Owner: api.Caller{ID: "me", Name: "me"}, SingleUser: true, IdleExit: 20 * time.Millisecond,
		LoadConfig: func() (*config.Config, error) { return config.Empty(nil, vars), nil }, Log: slog.New(slog.DiscardHandler),
	}))
	const busyFor = 100
	asked := 0
	s.loops = []loop{{
		Name: "work", Exclusive: true, Run: func(ctx context.Context) error { <-ctx.Done(); return nil },
		Busy: func(context.Context) bool {
			if asked++; asked == busyFor+1 {
				time.Sleep(2 * s.IdleExit) // a stall does not count as idleness
			}
			return asked <= busyFor
		},
	}}
	if err := s.Serve(t.Context(), must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))); err != nil ||
		asked != busyFor+idleLooks {
		t.Errorf("it exited with %v, having asked %d times", err, asked)
	}

	// It may share its database with a team's server, whose users it must not take for its owner.
	other := store.User{ID: "other", Name: "other", Role: "admin"}
	_ = s.state.AddUser(t.Context(), other)
	if _, err := service.Accounts.Authenticate(t.Context(), bearer,
		must(service.Accounts.Mint(t.Context(), auth.Grant{UserID: other.ID})).Secret); err == nil {
		t.Error("someone else got in")
	}
}

// endless is a body that would take for ever to read.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte{' '}, len(p))), nil }

func TestBadRequestsAreRefusedByName(t *testing.T) {
	t.Parallel()
	f := start(t, "")
	secret := f.member("ann", auth.User).Secret
	for _, test := range []struct {
		operation, body string
		status          int
		says            string
	}{
		{"clusters/status", "\ufeff{\"request\": {}}\r\n", 200, `"result":[]`},
		{"clusters/status", `{"request": {"colour": 1}}`, 400, `colour`},
		{"clusters/status", `{} {}`, 400, `one JSON object`},
		{"clusters/status", `{"vars": {"KUBECONFIG": "/x"}}`, 400, `no vars`},
		{"clusters/status", `{"workspace": "nowhere"}`, 403, `no workspace`},
		{"clusters/status", `{"config": {"files": ["limits: {gpus: 99}"]}}`, 403, `limits.gpus`},
		{"clusters/launch", `{"request": {"cluster": "a", "task": {"num_nodes": -1}}}`, 400, `from 1 to`},
		{"clusters/launch", `{"request": {"cluster": "a", "source": "workdir: /etc"}}`, 400, `none of its own files`},
		{"clusters/launch", `{"request": {"cluster": "a", "source": "file_mounts: {~/x: /etc/passwd}"}}`, 400, `none of its own files`},
		{"clusters/launch", `{"request": {"cluster": "a", "source": "workdir: {url: 'https://git.test/r'}"}}`, 400, `none of its own files`},
		{
			"clusters/launch", `{"request": {"cluster": "a", "source": "resources: {labels: {azure.workload.identity/use: 'true'}}"}}`,
			403, `only an admin`,
		},
		{
			"clusters/launch", `{"request": {"cluster": "a", "source": "resources: {priority_class: system-node-critical}"}}`, 403, `priority_class`,
		},
		{"volumes/apply", `{"request": {"name": "v", "use_existing": true}}`, 403, `use_existing`},
		{"clusters/nothing", `{}`, 404, `openapi.json`},
	} {
		if status, text := f.post(secret, test.operation, test.body); status != test.status || !strings.Contains(text, test.says) {
			t.Errorf("%s got %d %s", test.body, status, text)
		}
	}
	// One says how long it is, and sends nothing. The other never ends.
	for _, header := range []string{"Content-Length: 5000000000\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\nffffffff\r\n"} {
		conn := must(new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(f.url, "http://")))
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		_, _ = io.WriteString(conn,
			"POST /api/v1/clusters/status HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nAuthorization: Bearer "+secret+"\r\n"+header)
		if strings.Contains(header, "chunked") {
			go func() { _, _ = io.Copy(conn, endless{}) }()
		}
		if text, _ := io.ReadAll(conn); !bytes.Contains(text, []byte(" 413 ")) || !bytes.Contains(text, []byte("4 MiB")) {
			t.Errorf("with %q: %s", header, text)
		}
		_ = conn.Close()
	}
}

func TestSchemaDescribesEveryOperation(t *testing.T) {
	t.Parallel()
	f := start(t, "")
	_, text := f.visit(plain(), http.MethodGet, protocol.SchemaPath, nil, "Authorization", "Bearer "+f.member("vi", auth.Viewer).Secret)
	var document struct {
		Paths      map[string]json.RawMessage
		Components struct{ Schemas map[string]json.RawMessage }
	}
	if err := json.Unmarshal([]byte(text), &document); err != nil {
		t.Fatal(err, text)
	}
	for _, op := range api.Operations() {
		if document.Paths[protocol.Prefix+op.Name] == nil {
			t.Errorf("%s is missing", op.Name)
		}
	}
	for _, after := range strings.Split(text, `"#/components/schemas/`)[1:] {
		if name, _, _ := strings.Cut(after, `"`); document.Components.Schemas[name] == nil {
			t.Errorf("the schema %s is missing", name)
		}
	}
	if down := string(document.Components.Schemas["DownRequest"]); !strings.Contains(down, `"clusters"`) ||
		!strings.Contains(down, `"purge"`) {
		t.Errorf("DownRequest lacks its embedded fields: %s", down)
	}
}

func descriptorsOf(factories []provider.Factory) (all []provider.Descriptor) {
	for _, factory := range factories {
		all = append(all, provider.Descriptor{New: factory})
	}
	return all
}
