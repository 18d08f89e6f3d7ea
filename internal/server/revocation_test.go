package server

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/server/protocol"
)

// derive uses a token in every way that makes another, and returns a check of whether each still works.
func (f *fixture) derive(secret string) map[string]func() bool {
	ctx, own := f.t.Context(), f.client(secret)
	works := func(secret string) func() bool {
		return func() bool { status, _ := f.post(secret, "me/describe", ""); return status == http.StatusOK }
	}
	browser, linked := newBrowser(), newBrowser()
	f.submit(browser, "/auth/sign-in", url.Values{"token": {secret}})
	f.visit(linked, http.MethodGet, must(own.BrowserLink(ctx, api.Call{}, api.None{}, nil)), nil)
	unusedLink := must(own.BrowserLink(ctx, api.Call{}, api.None{}, nil))
	approved := auth.NewSecret()
	f.submit(linked, protocol.ApprovePath, url.Values{"hash": {auth.HashSecret(approved)}})
	child := must(own.CreateToken(ctx, api.Call{}, api.CreateTokenRequest{}, nil)).Secret
	f.post(secret, "jobs/launch", `{"request": {"tasks": [{"source": "run: 'true'"}], "endpoint": "http://server.test"}}`)
	return map[string]func() bool{
		"a session":               func() bool { return f.signedInAs(browser) != "" },
		"a session from a link":   func() bool { return f.signedInAs(linked) != "" },
		"a token from a session":  works(f.tokenFrom(browser).Secret),
		"an approved login":       works(approved),
		"a token from that token": works(must(f.client(child).CreateToken(ctx, api.Call{}, api.CreateTokenRequest{}, nil)).Secret),
		"a link": func() bool {
			_, err := f.Service.Accounts.Authenticate(ctx, "link", strings.TrimPrefix(unusedLink, "/auth/link?code="))
			return err == nil
		},
	}
}

// tokenFrom has a browser ask for a token that never expires.
func (f *fixture) tokenFrom(browser *http.Client) api.MintedToken {
	var answer struct{ Result api.MintedToken }
	_, text := f.visit(browser, http.MethodPost, protocol.Prefix+"tokens/create",
		strings.NewReader(`{"request": {"expires_in_seconds": 0}}`))
	if err := json.Unmarshal([]byte(text), &answer); err != nil || answer.Result.Secret == "" {
		f.t.Fatal(text)
	}
	return answer.Result
}

func TestRevokingEndsAllThatWasDerived(t *testing.T) {
	t.Parallel()
	f, ctx := start(t, ""), t.Context()
	admin := f.client(f.member("admin", auth.Admin).Secret)
	bystander := f.derive(f.member("bob", auth.User).Secret)
	for how, end := range map[string]func(auth.MintedToken){
		"revoked": func(token auth.MintedToken) {
			must(admin.RevokeToken(ctx, api.Call{}, api.RevokeTokenRequest{ID: token.ID}, nil))
		},
		"enabled-again": func(token auth.MintedToken) {
			for _, disabled := range []bool{true, false} {
				must(admin.SetUser(ctx, api.Call{}, api.SetUserRequest{Name: token.User.Name, Disabled: &disabled}, nil))
			}
		},
	} {
		token := f.member(how, auth.User)
		derived := f.derive(token.Secret)
		end(token)
		for name, works := range derived {
			if works() {
				t.Errorf("%s: %s still works", how, name)
			}
		}
		for _, left := range must(f.state.Tokens(ctx, token.User.ID)) {
			t.Errorf("%s: the token %q is left", how, left.Label)
		}
	}
	for name, works := range bystander {
		if !works() {
			t.Errorf("%s of someone else has ended", name)
		}
	}
}

func TestNothingOutlivesTheTokenThatItCameFrom(t *testing.T) {
	t.Parallel()
	f, ctx := start(t, ""), t.Context()
	ann := must(f.Service.AddUser(ctx, api.Call{}, api.AddUserRequest{Name: "ann"}, nil))
	parent := must(f.Service.Accounts.Mint(ctx, auth.Grant{UserID: ann.ID, Life: time.Hour}))
	f.derive(parent.Secret)
	for _, token := range must(f.state.Tokens(ctx, ann.ID)) {
		if token.Expires.IsZero() || token.Expires.After(parent.Expires) {
			t.Errorf("the %s token %q expires at %v, and its ancestor at %v", token.Kind, token.Label, token.Expires, parent.Expires)
		}
	}
}

func TestSigningOutAndRestartingRevokeNothing(t *testing.T) {
	t.Parallel()
	f, ctx, browser, first := start(t, ""), t.Context(), newBrowser(), auth.NewSecret()
	must(f.AdmitOwner(ctx, first, "this server"))
	f.submit(browser, "/auth/sign-in", url.Values{"token": {first}})
	made := f.tokenFrom(browser)
	f.submit(browser, "/auth/sign-out", nil)
	must(f.AdmitOwner(ctx, auth.NewSecret(), "this server"))
	if _, err := f.client(made.Secret).CreateToken(ctx, api.Call{}, api.CreateTokenRequest{}, nil); err != nil || !made.Expires.IsZero() {
		t.Errorf("the token expires at %v, and its use gave %v", made.Expires, err)
	}
	if status, _ := f.post(first, "me/describe", ""); status != http.StatusUnauthorized {
		t.Errorf("the token of the last start got %d", status)
	}
}

func TestADisabledAdminKeepsNoTokenOfAnother(t *testing.T) {
	t.Parallel()
	f, ctx := start(t, ""), t.Context()
	staying, leaving := f.client(f.member("staying", auth.Admin).Secret), f.client(f.member("leaving", auth.Admin).Secret)
	kept := must(leaving.CreateToken(ctx, api.Call{}, api.CreateTokenRequest{User: "staying"}, nil))
	must(staying.SetUser(ctx, api.Call{}, api.SetUserRequest{Name: "leaving", Disabled: new(true)}, nil))
	if status, _ := f.post(kept.Secret, "me/describe", ""); status != http.StatusUnauthorized {
		t.Errorf("the token that they made got %d", status)
	}
}
