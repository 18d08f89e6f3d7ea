package server

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/sessioncookie"
	"github.com/aloft-run/aloft/internal/server/protocol"
)

func TestBrowserSessions(t *testing.T) {
	t.Parallel()
	f, browser := start(t, ""), newBrowser()
	ann := f.member("ann", auth.User)
	form := url.Values{"token": {" " + ann.Secret + "\r\n"}, "next": {"//elsewhere.test/"}}
	if status, _ := f.submit(browser, "/auth/sign-in", form, "Sec-Fetch-Site", "cross-site"); status != http.StatusForbidden {
		t.Errorf("another site signed a browser in: %d", status)
	}
	if status, text := f.submit(browser, "/auth/sign-in", form); status != http.StatusOK || !strings.Contains(text, "ann") {
		t.Fatalf("signing in: %d %s", status, text)
	}

	for _, header := range [][]string{
		{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://elsewhere.test"}, {"Origin", "null"},
		{"Content-Type", "text/plain"},
	} {
		if status, _ := f.visit(browser, http.MethodPost, protocol.Prefix+"tokens/create", strings.NewReader("{}"), header...); status/100 != 4 {
			t.Errorf("with %q the status is %d", header, status)
		}
	}
	if status, _ := f.visit(browser, http.MethodGet, protocol.TunnelPath+"?host=a", nil); status != http.StatusForbidden {
		t.Errorf("a session got %d for a tunnel", status)
	}
	session := browser.Jar.Cookies(must(url.Parse(f.url)))[0]
	if status, _ := f.post(session.Value, "me/describe", ""); status != http.StatusUnauthorized {
		t.Errorf("a cookie served as a token: %d", status)
	}
	f.submit(browser, "/auth/sign-out", nil)
	if status, _ := f.visit(plain(), http.MethodPost, protocol.Prefix+"me/describe", nil, "Cookie",
		session.String()); status != http.StatusUnauthorized {
		t.Errorf("the session outlived signing out: %d", status)
	}

	link := must(f.client(ann.Secret).BrowserLink(t.Context(), api.Call{}, api.None{}, nil))
	for _, want := range []string{"ann", ""} {
		browser := newBrowser()
		f.visit(browser, http.MethodGet, link, nil)
		if f.signedInAs(browser) != want {
			t.Errorf("the link signed in %q, want %q", f.signedInAs(browser), want)
		}
	}
}

func TestTwoServersOnOneHostKeepTheirSessions(t *testing.T) {
	t.Parallel()
	browser, servers := newBrowser(), map[string]*fixture{"ann": start(t, ""), "bob": start(t, "")}
	for name, f := range servers {
		f.submit(browser, "/auth/sign-in", url.Values{"token": {f.member(name, auth.User).Secret}})
	}
	for name, f := range servers {
		if got := f.signedInAs(browser); got != name {
			t.Errorf("the server of %s has the browser signed in as %q", name, got)
		}
	}
	toReplica := &http.Request{Header: http.Header{"Cookie": {"aloft_session_theme=dark"}}}
	for _, cookie := range browser.Jar.Cookies(must(url.Parse(servers["ann"].url))) {
		toReplica.AddCookie(cookie)
	}
	sessioncookie.Strip(toReplica.Header)
	if toReplica.Header.Get("Cookie") != "aloft_session_theme=dark" {
		t.Errorf("a service on that host would be sent %q", toReplica.Header.Get("Cookie"))
	}
}

func TestSkyPilotsLinksLeadToTheirPagesThroughSignIn(t *testing.T) {
	t.Parallel()
	f := start(t, "")
	f.Pages = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.RequestURI()) })
	secret := f.member("ann", auth.User).Secret
	for link, want := range map[string]string{
		"/dashboard/jobs/3": "/jobs/3", "/dashboard/clusters/dev?tab=a": "/clusters/dev?tab=a", "/dashboard": "/",
	} {
		browser := newBrowser()
		_, form := f.visit(browser, http.MethodGet, link, nil)
		_, next, _ := strings.Cut(form, `name="next" value="`)
		next, _, _ = strings.Cut(next, `"`)
		if _, got := f.submit(browser, "/auth/sign-in", url.Values{"token": {secret}, "next": {next}}); got != want {
			t.Errorf("%s led to %s, want %s", link, got, want)
		}
	}
}

func TestSignInStaysOnThisSite(t *testing.T) {
	for _, next := range []string{"", "https://x.test", "//x.test", `/\x.test`, "/\t/x.test", `/a/../\x.test`, "javascript:1"} {
		if got := localPath(next); got != "/" {
			t.Errorf("%q leads to %q", next, got)
		}
	}
	if next := "/auth/cli?hash=ab"; localPath(next) != next {
		t.Errorf("%s was not kept", next)
	}
}

func TestSignInPageKeepsTextAsText(t *testing.T) {
	const text = `/"><b>x&y=1#`
	recorder := httptest.NewRecorder()
	show(recorder, http.StatusOK, page{Title: text, Message: text, Next: text, OIDC: true, Hash: text, Code: text})
	got := recorder.Body.String()
	if strings.Contains(got, "<b>") || strings.Count(got, html.EscapeString(text)) != 6 ||
		!strings.Contains(got, "?next="+url.QueryEscape(text)+`"`) {
		t.Errorf("the page is %s", got)
	}
}

// issuer is an identity provider that vouches for whatever claims it is given.
type issuer struct {
	*httptest.Server
	mu     sync.Mutex
	claims string
	signer *rsa.PrivateKey
	asked  url.Values
}

func newIssuer(t *testing.T) *issuer {
	i := &issuer{signer: must(rsa.GenerateKey(rand.Reader, 2048))}
	discovery := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: i.signer.Public(), KeyID: "k", Algorithm: oidc.RS256}}}
	i.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.mu.Lock()
		defer i.mu.Unlock()
		switch r.URL.Path {
		case "/auth":
			i.asked = r.URL.Query()
			http.Redirect(w, r, i.asked.Get("redirect_uri")+"?code=c&state="+i.asked.Get("state"), http.StatusFound)
		case "/token":
			sum := sha256.Sum256([]byte(r.PostFormValue("code_verifier")))
			if _, secret, _ := r.BasicAuth(); secret != "client-secret" ||
				base64.RawURLEncoding.EncodeToString(sum[:]) != i.asked.Get("code_challenge") {
				http.Error(w, "wrong secret or verifier", http.StatusUnauthorized)
				return
			}
			claims := map[string]any{"iss": i.URL, "aud": "aloft", "exp": time.Now().Add(time.Hour).Unix(), "nonce": i.asked.Get("nonce")}
			_ = json.Unmarshal([]byte(i.claims), &claims)
			token := oidctest.SignIDToken(i.signer, "k", oidc.RS256, string(must(json.Marshal(claims))))
			writeJSON(w, http.StatusOK, map[string]string{"access_token": "a", "id_token": token})
		default:
			discovery.ServeHTTP(w, r)
		}
	}))
	discovery.SetIssuer(i.URL)
	t.Cleanup(i.Close)
	return i
}

func (i *issuer) vouch(claims string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.claims = claims
}

func TestSingleSignOn(t *testing.T) {
	t.Parallel()
	idp := newIssuer(t)
	f := start(t, fmt.Sprintf(
		"rbac: {default_role: viewer}\napi_server: {public_url: $URL, oidc: {issuer: %s, client_id: aloft, allowed_domains: [Team.test]}}",
		idp.URL))
	f.member("guest@other.test", auth.User)
	for _, test := range []struct{ claims, want string }{
		{`{"sub": "1", "email": "Ann@team.test", "email_verified": true}`, "ann@team.test"},
		{`{"sub": "1", "email": "renamed@team.test"}`, "ann@team.test"},
		{`{"sub": "2", "email": "guest@other.test", "email_verified": "true"}`, "guest@other.test"},
		{`{"sub": "3", "email": "ann@team.test"}`, ""},
		{`{"sub": "3", "email": "eve@other.test"}`, ""},
		{`{"sub": "3", "email": "eve@team.test", "email_verified": false}`, ""},
		{`{"sub": "3", "email": "root"}`, ""},
		{`{"sub": "1", "email": "ann@team.test", "nonce": "another"}`, ""},
		{`{"sub": "1", "email": "ann@team.test", "aud": "another"}`, ""},
		{`{"sub": "1", "email": "ann@team.test", "exp": 1}`, ""},
	} {
		browser := newBrowser()
		idp.vouch(test.claims)
		_, page := f.visit(browser, http.MethodGet, "/auth/oidc", nil)
		if f.signedInAs(browser) != test.want {
			t.Errorf("%s signed in %q: %s", test.claims, f.signedInAs(browser), page)
		}
	}

	idp.vouch(`{"sub": "1", "email": "ann@team.test"}`)
	browser := newBrowser()
	f.visit(browser, http.MethodGet, callbackPath+"?code=c&state=", nil)
	if f.signedInAs(browser) != "" {
		t.Error("a sign-in that began elsewhere was finished")
	}

	// A command line's token works only once the browser has approved it.
	secret := auth.NewSecret()
	hash := auth.HashSecret(secret)
	_, page := f.visit(browser, http.MethodGet, "/auth/oidc?next="+url.QueryEscape(protocol.ApprovePath+"?hash="+hash), nil)
	f.submit(browser, protocol.ApprovePath, url.Values{"hash": {hash}}, "Sec-Fetch-Site", "cross-site")
	if status, _ := f.post(secret, "me/describe", ""); status != http.StatusUnauthorized ||
		!strings.Contains(page, protocol.ConfirmationCode(hash)) {
		t.Fatalf("before approval: %d, with the page %s", status, page)
	}
	f.submit(browser, protocol.ApprovePath, url.Values{"hash": {hash}})
	if me := must(f.client(secret).WhoAmI(t.Context(), api.Call{}, api.None{}, nil)); me.Name != "ann@team.test" || me.Role != auth.Viewer {
		t.Errorf("the command line is %+v", me)
	}
}
