// Package stores starts real object stores and log stores for tests.
package stores

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/testenv"
)

// The one key that MinIO takes.
const (
	KeyID  = "test-key"
	Secret = "test-secret-5c1f"
)

// Store is a server that runs until the test ends.
type Store struct {
	URL string
	// Vars is the environment that points aloft at it.
	Vars environ.Vars

	backend environ.Vars
	t       testing.TB
}

// start runs a server on a free port, for which PORT stands in its arguments.
func start(t testing.TB, host, program string, env []string, args ...string) *Store {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", host+":0")
	if err != nil {
		t.Fatal(err)
	}
	address := listener.Addr().String()
	_ = listener.Close()
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "PORT", strings.TrimPrefix(address, host+":"))
	}
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = append([]string{"HOME=" + cmd.Dir, "PATH=" + filepath.Dir(program) + ":/usr/bin:/bin"}, env...)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	s := &Store{URL: "http://" + address, t: t}
	testenv.Eventually(t, 2*time.Minute, func() error {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL, nil)
		res, err := http.DefaultClient.Do(req)
		if err != nil {
			return err
		}
		_ = res.Body.Close()
		if res.StatusCode == http.StatusServiceUnavailable {
			return fmt.Errorf("%s is still starting", program)
		}
		return nil
	})
	return s
}

// MinIO speaks S3, and checks signatures.
func MinIO(t testing.TB, host string) *Store {
	t.Helper()
	env := []string{"MINIO_ROOT_USER=" + KeyID, "MINIO_ROOT_PASSWORD=" + Secret, "MINIO_UPDATE=off", "MINIO_BROWSER=off"}
	s := start(t, host, testenv.Server(t, "minio", "minio"), env, "server", "--address", host+":PORT", "data")
	s.Vars = environ.Vars{"AWS_ENDPOINT_URL": s.URL, "AWS_ACCESS_KEY_ID": KeyID, "AWS_SECRET_ACCESS_KEY": Secret}
	s.backend = environ.Vars{"TYPE": "s3", "PROVIDER": "Minio", "ENDPOINT": s.URL, "ACCESS_KEY_ID": KeyID, "SECRET_ACCESS_KEY": Secret}
	testenv.Eventually(t, time.Minute, func() error { return s.Command("lsd", "store:").Run() })
	return s
}

// GCS is fake-gcs-server, which checks no credentials.
func GCS(t testing.TB, host string) *Store {
	t.Helper()
	s := start(t, host, testenv.Server(t, "gcs", "fake-gcs-server"), nil,
		"-scheme", "http", "-backend", "memory", "-host", host, "-port", "PORT",
		"-public-host", host+":PORT", "-external-url", "http://"+host+":PORT")
	s.Vars = environ.Vars{"STORAGE_EMULATOR_HOST": s.URL}
	s.backend = environ.Vars{"TYPE": "gcs", "ENDPOINT": s.URL + "/storage/v1/", "ANONYMOUS": "true", "PROJECT_NUMBER": "1"}
	return s
}

// Azurite is Azure Blob, and checks signatures.
func Azurite(t testing.TB, host string) *Store {
	t.Helper()
	const account, key = "testaccount", "dGVzdC1rZXktZm9yLWF6dXJpdGU="
	s := start(t, host, testenv.Server(t, "azurite", "azurite-blob"), []string{"AZURITE_ACCOUNTS=" + account + ":" + key},
		"--blobHost", host, "--blobPort", "PORT", "--inMemoryPersistence", "--skipApiVersionCheck", "--disableTelemetry", "--silent")
	connection := fmt.Sprintf("AccountName=%s;AccountKey=%s;BlobEndpoint=%s/%[1]s;", account, key, s.URL)
	s.Vars = environ.Vars{"AZURE_STORAGE_CONNECTION_STRING": connection}
	s.backend = environ.Vars{"TYPE": "azureblob", "ACCOUNT": account, "KEY": key, "ENDPOINT": s.URL + "/" + account}
	return s
}

// Moto plays CloudWatch Logs.
func Moto(t testing.TB, host string) *Store {
	t.Helper()
	s := start(t, host, testenv.Server(t, "moto", "moto_server"), []string{"AWS_EC2_METADATA_DISABLED=true"}, "-H", host, "-p", "PORT")
	s.Vars = environ.Vars{"AWS_ENDPOINT_URL": s.URL, "AWS_ACCESS_KEY_ID": KeyID, "AWS_SECRET_ACCESS_KEY": Secret, "AWS_REGION": "us-east-1"}
	return s
}

// Rclone is the path of the rclone that tests use.
func Rclone(t testing.TB) string { return testenv.Server(t, "rclone", "rclone") }

// Command prepares a run of rclone itself, to which the store is store:.
func (s *Store) Command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), Rclone(s.t), append([]string{"--config=/dev/null", "--retries=1"}, args...)...)
	cmd.Env = []string{"HOME=/nonexistent"}
	for key, value := range s.backend {
		cmd.Env = append(cmd.Env, "RCLONE_CONFIG_STORE_"+key+"="+value)
	}
	return cmd
}

// Admit gives a user the store's credentials, and rclone.
func (s *Store) Admit(user *testenv.User) {
	user.Vars = user.Vars.With(s.Vars)
	user.Vars["PATH"] = filepath.Dir(Rclone(s.t)) + ":" + user.Vars["PATH"]
}
