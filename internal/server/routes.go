package server

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/server/protocol"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	bearer = store.BearerToken
	// recheckEvery is how soon a revoked token ends the streams and tunnels that it opened.
	recheckEvery = 10 * time.Second
	bodyTimeout  = 30 * time.Second
	// pagePolicy lets a page use only what this server sends, and no other page frame it.
	pagePolicy = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)

// requester is who has presented a token, and from where.
type requester struct {
	store.Token
	address string
}

// route is a path, and who gets to it. Exactly one of its handlers is set.
type route struct {
	pattern string
	// public is for anyone.
	public http.HandlerFunc
	// call needs a token or a session, and page sends a browser without one to sign in.
	call, page func(http.ResponseWriter, *http.Request, requester)
}

func (s *Server) routes() []route {
	routes := []route{
		{pattern: "GET " + protocol.HealthPath, public: s.health},
		{pattern: "GET /auth/sign-in", public: s.signInPage},
		{pattern: "GET /auth/style.css", public: style},
		{pattern: "POST /auth/sign-in", public: s.signInWithToken},
		{pattern: "GET /auth/link", public: s.signInWithLink},
		{pattern: "GET /auth/oidc", public: s.startOIDC},
		{pattern: "GET " + callbackPath, public: s.finishOIDC},

		{pattern: "POST /auth/sign-out", page: s.signOut},
		{pattern: "GET " + protocol.ApprovePath, page: s.approvalPage},
		{pattern: "POST " + protocol.ApprovePath, page: s.approve},
		{pattern: "GET /dashboard/", page: followSkyPilotLink},
		{pattern: "/", page: s.pages},

		{pattern: "GET /metrics", call: s.serveMetrics},
		{pattern: "GET " + protocol.SchemaPath, call: s.schemaHandler()},
		{pattern: "POST " + protocol.UploadsPath, call: s.upload},
		{pattern: "GET " + protocol.TunnelPath, call: s.tunnel},
		{pattern: "/api/", call: noSuchRoute},
	}
	for _, op := range api.Operations() {
		routes = append(routes, route{pattern: "POST " + protocol.Prefix + op.Name, call: s.operationHandler(op)})
	}
	return routes
}

func (s *Server) handler() http.Handler {
	mux := http.NewServeMux()
	for _, r := range s.routes() {
		handle := r.public
		if handle == nil {
			handle = s.authenticated(r)
		}
		mux.Handle(r.pattern, s.metrics.measured(r.pattern, handle))
	}
	sameOrigin := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", pagePolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
		}
		if sameOrigin.Check(r) != nil {
			refuse(w, &errcode.Error{Code: errcode.Forbidden, Message: "another site's page cannot make requests here"})
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (s *Server) authenticated(to route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		kind, secret := credentials(r)
		token, err := s.Service.Accounts.Authenticate(r.Context(), kind, secret)
		switch {
		case to.page != nil && r.Method == http.MethodGet && errcode.Is(err, errcode.Unauthenticated):
			http.Redirect(w, r, "/auth/sign-in?next="+url.QueryEscape(r.URL.RequestURI()), http.StatusSeeOther)
			return
		case to.page != nil && err != nil: // a person is looking, as after signing out of a session that has ended
			s.signInFailed(w, "/", err)
			return
		case err != nil:
			refuse(w, err)
			return
		}
		remove, err := s.open.add(token.User.ID)
		if err != nil {
			refuse(w, err)
			return
		}
		defer remove()
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		s.recheck(ctx, cancel, token, secret)
		handle := to.call
		if handle == nil {
			handle = to.page
		}
		handle(w, r.WithContext(ctx), requester{token, address(r)})
	}
}

// recheck ends a long call whose token is revoked. If its user's role changes, the client must ask again.
func (s *Server) recheck(ctx context.Context, end context.CancelCauseFunc, token store.Token, secret string) {
	var stop func() bool
	ready := make(chan struct{})
	timer := time.AfterFunc(recheckEvery, func() {
		<-ready
		stop()
		switch now, err := s.Service.Accounts.Authenticate(ctx, token.Kind, secret); {
		case errcode.Is(err, errcode.Unauthenticated):
			end(err)
		case err == nil && now.User.Role != token.User.Role:
			end(&errcode.Error{Code: errcode.Unavailable, Message: "your role has changed"})
		case ctx.Err() == nil:
			s.recheck(ctx, end, token, secret)
		}
	})
	stop = context.AfterFunc(ctx, func() { timer.Stop() })
	close(ready)
}

func credentials(r *http.Request) (store.TokenKind, string) {
	if scheme, secret, ok := strings.Cut(r.Header.Get("Authorization"), " "); ok && strings.EqualFold(scheme, "Bearer") {
		return bearer, strings.TrimSpace(secret)
	}
	if cookie, err := cookieOf(r, sessionCookie); err == nil {
		return store.SessionToken, cookie.Value
	}
	if r.Header.Get("Sec-Fetch-Site") != "" { // a browser, whose cookie has expired
		return store.SessionToken, ""
	}
	return bearer, ""
}

func address(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 3*time.Second)
	defer cancel()
	health := protocol.Health{Status: protocol.Healthy, Version: s.Version, Commit: s.Commit, APIVersion: protocol.Version, OIDC: s.hasOIDC()}
	status := http.StatusServiceUnavailable
	switch {
	case s.draining.Load():
		health.Status = "stopping"
	case s.state.Ping(ctx) != nil:
		health.Status = "its database does not answer"
	default:
		status = http.StatusOK
	}
	writeJSON(w, status, health)
}

func noSuchRoute(w http.ResponseWriter, r *http.Request, _ requester) {
	refuse(w, &errcode.Error{Code: errcode.NotFound, Message: "the server has no " + r.Method + " " + r.URL.EscapedPath() +
		"; operations are POSTed, " + protocol.SchemaPath + " lists them, and `aloft api info` shows whether the server is older than you"})
}
