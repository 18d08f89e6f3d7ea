package data_test

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
)

// serve runs a server where local nodes and pods both reach it.
func serve(t *testing.T, handler http.Handler) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", labHost(t)+":0")
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}}
	server.Start()
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server.URL
}

// gate stands before a store, and can break the requests that write.
type gate struct {
	url string
	// cut drops them part of the way through, and shut refuses them.
	cut, shut atomic.Bool
	broken    atomic.Int32
}

func newGate(t *testing.T, store string) *gate {
	target, _ := url.Parse(store)
	proxy := httputil.NewSingleHostReverseProxy(target)
	g := &gate{}
	g.url = serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch writes := r.Method == http.MethodPut || r.Method == http.MethodPost; {
		case writes && g.cut.Load():
			_, _ = io.CopyN(io.Discard, r.Body, 1024)
			g.broken.Add(1)
			panic(http.ErrAbortHandler)
		case writes && g.shut.Load():
			_, _ = io.Copy(io.Discard, r.Body)
			g.broken.Add(1)
			http.Error(w, "<Error><Code>AccessDenied</Code><Message>the key was revoked</Message></Error>", http.StatusForbidden)
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	return g
}
