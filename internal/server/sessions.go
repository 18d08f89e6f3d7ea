package server

import (
	"errors"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/sessioncookie"
	"github.com/aloft-run/aloft/internal/server/protocol"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	sessionCookie = sessioncookie.Name
	sessionLife   = 12 * time.Hour
	maxForm       = 8 << 10

	maxFailedSignIns = 60
)

// localPath keeps a sign-in from sending anyone on to another site.
func localPath(next string) string {
	if !regexp.MustCompile(`^/([^/\\\s][^\\\s]*)?$`).MatchString(next) {
		return "/"
	}
	return next
}

func (s *Server) signInPage(w http.ResponseWriter, r *http.Request) {
	show(w, http.StatusOK, page{Title: "Sign in", Next: localPath(r.URL.Query().Get("next")), OIDC: s.hasOIDC()})
}

func (s *Server) signInFailed(w http.ResponseWriter, next string, err error) {
	show(w, statusOf(errcode.Of(err).Code), page{
		Title: "Sign in", Message: err.Error(), IsProblem: true, Next: localPath(next), OIDC: s.hasOIDC(),
	})
}

func (s *Server) signInWithToken(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	token, err := s.Service.Accounts.Authenticate(r.Context(), bearer, strings.TrimSpace(r.PostFormValue("token")))
	if errcode.Is(err, errcode.Unauthenticated) && !errors.Is(err, auth.ErrDisabled) {
		err = &errcode.Error{Code: errcode.Unauthenticated, Message: "that token is not known here, has expired or was revoked"}
	}
	s.openSession(w, r, token.User, token.ChildLineage(), r.PostFormValue("next"), err)
}

func (s *Server) signInWithLink(w http.ResponseWriter, r *http.Request) {
	token, err := s.Service.Accounts.Authenticate(r.Context(), store.LinkToken, r.URL.Query().Get("code"))
	if err == nil {
		err = s.state.RevokeToken(r.Context(), token.ID)
	}
	if err != nil {
		err = &errcode.Error{Code: errcode.Unauthenticated, Message: "that link works once, within a minute; run the command again for another"}
	}
	s.openSession(w, r, token.User, token.ChildLineage(), r.URL.Query().Get("next"), err)
}

// openSession signs a browser in as a user, unless finding out who they are has failed.
func (s *Server) openSession(w http.ResponseWriter, r *http.Request, user store.User, from store.Lineage, next string, err error) {
	var session auth.MintedToken
	if err == nil {
		grant := auth.Grant{Kind: store.SessionToken, Label: "browser", Life: sessionLife, Lineage: from}
		session, err = s.Service.Accounts.SignIn(r.Context(), user, address(r), grant)
	} else {
		s.auditFailedSignIn(r, user, err)
	}
	if err != nil {
		s.signInFailed(w, next, err)
		return
	}
	s.setCookie(w, r, sessionCookie, session.Secret, session.Expires.Sub(session.Created))
	http.Redirect(w, r, localPath(next), http.StatusSeeOther)
}

// auditFailedSignIn records at most maxFailedSignIns a minute, since anyone can cause them.
func (s *Server) auditFailedSignIn(r *http.Request, user store.User, failure error) {
	if minute := time.Now().Unix() / 60; s.failedSignIns.minute.Swap(minute) != minute {
		s.failedSignIns.count.Store(0)
	}
	if s.failedSignIns.count.Add(1) <= maxFailedSignIns {
		s.auditSession(r, user, "sign-in", failure)
	}
}

func (s *Server) auditSession(r *http.Request, user store.User, action string, failure error) {
	call := auth.Call{Caller: auth.Caller{ID: user.ID, Name: user.Name}, Origin: auth.Origin{Address: address(r)}}
	if err := s.Service.Accounts.Audit(r.Context(), call, store.AuditEntry{Action: action, Targets: "browser"}, failure); err != nil {
		s.Log.Warn("the audit trail lacks an entry", "action", action, "error", err)
	}
}

func cookieOf(r *http.Request, name string) (*http.Cookie, error) {
	return r.Cookie(sessioncookie.ForHost(name, r.Host))
}

// setCookie removes the cookie if life is negative.
func (s *Server) setCookie(w http.ResponseWriter, r *http.Request, name, value string, life time.Duration) {
	secure := r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" ||
		strings.EqualFold(s.settings.Load().Server.PublicURL, "https://"+r.Host)
	http.SetCookie(w, &http.Cookie{
		Name: sessioncookie.ForHost(name, r.Host), Value: value, Path: "/",
		MaxAge: int(life.Seconds()), HttpOnly: true, Secure: secure, SameSite: http.SameSiteLaxMode,
	})
}

func (s *Server) signOut(w http.ResponseWriter, r *http.Request, who requester) {
	if who.Kind == store.SessionToken {
		if err := s.state.ExpireToken(r.Context(), who.ID); err != nil {
			show(w, statusOf(errcode.Of(err).Code), page{Title: "Not signed out", Message: err.Error(), IsProblem: true, SignedIn: true})
			return
		}
		s.auditSession(r, who.User, "sign-out", nil)
	}
	s.setCookie(w, r, sessionCookie, "", -time.Second)
	http.Redirect(w, r, "/auth/sign-in", http.StatusSeeOther)
}

// A command line signs in by making a token itself and having a browser vouch for its hash.
// So the secret passes through no browser and no URL, and the two may be on different machines.
func (s *Server) approvalPage(w http.ResponseWriter, r *http.Request, who requester) {
	if hash := r.URL.Query().Get("hash"); checkHash(w, hash) {
		show(w, http.StatusOK, page{
			Title: "Sign in on the command line", Hash: hash, Code: protocol.ConfirmationCode(hash),
			Message: "This lets a command line act as " + who.User.Name +
				". Go on only if you have just run aloft api login yourself, and it shows this code.",
		})
	}
}

func (s *Server) approve(w http.ResponseWriter, r *http.Request, who requester) {
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	hash := r.PostFormValue("hash")
	if !checkHash(w, hash) {
		return
	}
	grant := auth.Grant{Label: "aloft api login", Life: auth.UsualTokenLife, Hash: hash, Lineage: who.ChildLineage()}
	_, err := s.Service.Accounts.SignIn(r.Context(), who.User, who.address, grant)
	if errors.Is(err, store.ErrTaken) {
		err = invalidf("that link has been used; run aloft api login again")
	}
	if err != nil {
		show(w, statusOf(errcode.Of(err).Code), page{Title: "Not signed in", Message: err.Error(), IsProblem: true})
		return
	}
	show(w, http.StatusOK, page{Title: "Signed in", Message: "You can close this page and go back to your terminal."})
}

func checkHash(w http.ResponseWriter, hash string) bool {
	valid := len(hash) == len(auth.HashSecret("")) && strings.Trim(hash, "0123456789abcdef") == ""
	if !valid {
		show(w, http.StatusBadRequest, page{
			Title: "Not signed in", Message: "The link is not whole; copy all of it from your terminal.", IsProblem: true,
		})
	}
	return valid
}

func (s *Server) pages(w http.ResponseWriter, r *http.Request, who requester) {
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		noSuchRoute(w, r, who)
	case s.Pages != nil:
		s.Pages.ServeHTTP(w, r)
	case r.URL.Path == "/":
		show(w, http.StatusOK, page{Title: "Signed in", Message: "You are " + who.User.Name + ".", SignedIn: true})
	default:
		http.NotFound(w, r)
	}
}

// followSkyPilotLink leads from a link that a script has built, such as /dashboard/jobs/3, to the page, which has no such prefix here.
func followSkyPilotLink(w http.ResponseWriter, r *http.Request, _ requester) {
	http.Redirect(w, r, localPath(strings.TrimPrefix(r.URL.RequestURI(), "/dashboard")), http.StatusSeeOther)
}
