package server_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/stores"
)

// listenOn starts a server on an address of the loopback interface.
func listenOn(t *testing.T, host string, handle http.HandlerFunc) *httptest.Server {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", host+":0")
	testenv.Need(t, err == nil, "give the loopback interface the address "+host)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handle}}
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// launchOverHTTP skips the plan, so that the server gets as far as a task's buckets with no infrastructure.
func launchOverHTTP(t *testing.T, server *testenv.APIServer, source string) string {
	body, _ := json.Marshal(map[string]map[string]string{"request": {"cluster": "c", "source": source}})
	route := server.Endpoint + "/api/v1/clusters/launch"
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, route, bytes.NewReader(body))
	request.Header = http.Header{"Authorization": {"Bearer " + server.Token}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return string(answer)
}

func TestATasksEndpointReachesOnlyAllowedAddresses(t *testing.T) {
	t.Parallel()
	var reached atomic.Int32
	closed := listenOn(t, "127.0.0.1", func(w http.ResponseWriter, _ *http.Request) { reached.Add(1); w.WriteHeader(http.StatusNotFound) })
	redirecting := listenOn(t, "127.0.0.2", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, closed.URL, http.StatusTemporaryRedirect)
	})
	minio, admin := stores.MinIO(t, "127.0.0.2"), testenv.NewUser(t)
	minio.Admit(admin)
	admin.Write("~/.sky/config.yaml", "allowed_clouds: [local]\napi_server: {allowed_private_addresses: [127.0.0.2]}")
	server := admin.StartAPIServer()
	admin.Must("api", "users", "add", "ann")
	server.Token = strings.TrimSpace(admin.Must("api", "tokens", "create", "--user", "ann"))

	s3 := func(endpoint string) string {
		return fmt.Sprintf("{file_mounts: {/b: {name: made-here, store: s3}}, "+
			"envs: {AWS_ENDPOINT_URL: %q, AWS_ACCESS_KEY_ID: %s, AWS_SECRET_ACCESS_KEY: %s}}",
			endpoint, stores.KeyID, stores.Secret)
	}
	azure := "{file_mounts: {/b: {name: made-here, store: azure}}, " +
		"envs: {AZURE_STORAGE_CONNECTION_STRING: 'AccountName=abc;AccountKey=a2V5;BlobEndpoint=%s'}}"
	for name, source := range map[string]string{
		"an address": s3(closed.URL),
		"a name":     s3(strings.Replace(closed.URL, "127.0.0.1", "localhost", 1)),
		"a redirect": s3(redirecting.URL),
		"Azure":      fmt.Sprintf(azure, closed.URL),
	} {
		answer := launchOverHTTP(t, server, source)
		if hits := reached.Swap(0); hits > 0 || !strings.Contains(answer, "allowed_private_addresses") {
			t.Errorf("%s reached the closed server %d times: %s", name, hits, answer)
		}
	}
	// Without a key the server only looks, and leaves the verdict to the nodes.
	launchOverHTTP(t, server, fmt.Sprintf("{file_mounts: {/b: gs://public}, envs: {STORAGE_EMULATOR_HOST: %q}}", redirecting.URL))
	if reached.Load() > 0 {
		t.Error("a bucket without a key led the server there")
	}

	answer := launchOverHTTP(t, server, s3(minio.URL))
	if listed := testenv.Capture(t, minio.Command("lsd", "store:")).Stdout; !strings.Contains(listed, "made-here") {
		t.Errorf("the allowed store has no bucket: %s", answer)
	}
}
