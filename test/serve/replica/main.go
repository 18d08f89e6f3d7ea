// Command replica is the server that the tests and benchmarks of services run. It answers with $VERSION,
// and at /work with the status 500 if that is "broken".
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"
)

func main() {
	large := make([]byte, 1<<20)
	http.HandleFunc("/", func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		pause, _ := time.ParseDuration(req.URL.Query().Get("pause"))
		time.Sleep(pause)
		fmt.Fprint(w, os.Getenv("VERSION"), " ", os.Getenv("SKYPILOT_SERVE_REPLICA_ID"))
	})
	http.HandleFunc("/work", func(w http.ResponseWriter, _ *http.Request) {
		if os.Getenv("VERSION") == "broken" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	http.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(large)))
		_, _ = w.Write(large)
	})
	// Each token is the time at which it was made.
	http.HandleFunc("/tokens", func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		pause, _ := time.ParseDuration(req.URL.Query().Get("pause"))
		for req.Context().Err() == nil {
			fmt.Fprintln(w, time.Now().UnixNano())
			_ = http.NewResponseController(w).Flush()
			time.Sleep(pause)
		}
	})
	fmt.Println("listening as", os.Getenv("VERSION"))
	log.Fatal(http.ListenAndServe(":"+os.Getenv("ALOFT_SERVE_PORT"), nil))
}
