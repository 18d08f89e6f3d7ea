// Package dashboard is the pages that a server shows to a signed-in browser. They are plain
// ES modules, which call the same operations as the command line.
package dashboard

import (
	"embed"
	"net/http"
)

// textOnly has the browser throw wherever a script would turn a string into markup or code.
// It applies on top of the server's own policy.
const textOnly = "require-trusted-types-for 'script'; trusted-types 'none'; object-src 'none'"

//go:embed index.html assets
var files embed.FS

// Handler serves the dashboard. It leaves signing in to the server.
func Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/assets/", http.FileServerFS(files))
	mux.HandleFunc("/presence", hold)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Content-Security-Policy", textOnly)
		http.ServeFileFS(w, r, files, "index.html")
	})
	return mux
}

// hold answers for as long as a page is open, which keeps a private server from exiting.
// Polling would not, as a browser slows the timers of a hidden tab.
func hold(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	if http.NewResponseController(w).Flush() == nil {
		<-r.Context().Done()
	}
}
