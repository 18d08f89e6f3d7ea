package server

import (
	"embed"
	"net/http"
	"net/url"

	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"
)

//go:embed signin.css
var signInStyle embed.FS

// page is what a browser is shown on its way in. It is not drawn by html/template, which looks
// methods up by name: the linker would then keep every method of every cloud's SDK.
type page struct {
	Title, Message string
	IsProblem      bool
	// Next is set to ask for a token, and is where to go afterwards.
	Next string
	OIDC bool
	// Hash is set to ask whether a command line may sign in.
	Hash, Code string
	SignedIn   bool
}

func show(w http.ResponseWriter, status int, p page) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_ = p.document().Render(w) // nobody is left to tell
}

func style(w http.ResponseWriter, r *http.Request) {
	http.ServeFileFS(w, r, signInStyle, "signin.css")
}

func (p page) document() g.Node {
	return h.Doctype(h.HTML(h.Lang("en"),
		h.Head(
			h.Meta(h.Charset("utf-8")),
			h.Meta(h.Name("viewport"), h.Content("width=device-width, initial-scale=1")),
			h.TitleEl(g.Text(p.Title+" · aloft")),
			h.Link(h.Rel("icon"), h.Href("data:,")),
			h.Link(h.Rel("stylesheet"), h.Href("/auth/style.css")),
		),
		h.Body(h.Main(
			h.P(h.Class("brand"), g.Text("aloft")),
			h.H1(g.Text(p.Title)),
			g.If(p.Message != "", h.P(g.If(p.IsProblem, g.Group{h.Class("problem"), h.Role("alert")}), g.Text(p.Message))),
			g.If(p.Next != "", p.signInOptions()),
			g.If(p.Hash != "", g.Group{
				h.P(h.Class("code"), g.Text(p.Code)),
				postTo("/auth/cli", hiddenField("hash", p.Hash), h.Button(g.Text("That is my code"))),
			}),
			g.If(p.SignedIn, postTo("/auth/sign-out", h.Button(h.Class("quiet"), g.Text("Sign out")))),
		)),
	))
}

func (p page) signInOptions() g.Node {
	label := "Token"
	if p.OIDC {
		label = "Or paste a token"
	}
	return g.Group{
		g.If(p.OIDC, h.A(h.Class("button"), h.Href("/auth/oidc?next="+url.QueryEscape(p.Next)), h.AutoFocus(), g.Text("Use single sign-on"))),
		postTo("/auth/sign-in",
			hiddenField("next", p.Next),
			h.Label(h.For("token"), g.Text(label)),
			h.Input(h.ID("token"), h.Name("token"), h.Type("password"), h.Placeholder("sky_…"), h.AutoComplete("off"), h.Required(), h.AutoFocus()),
			h.Button(g.If(p.OIDC, h.Class("quiet")), g.Text("Sign in")),
		),
		h.P(h.Class("hint"), h.Code(g.Text("aloft api tokens create")), g.Text(" makes a token.")),
	}
}

func postTo(action string, fields ...g.Node) g.Node {
	return h.Form(h.Method("post"), h.Action(action), g.Group(fields))
}

func hiddenField(name, value string) g.Node {
	return h.Input(h.Type("hidden"), h.Name(name), h.Value(value))
}
