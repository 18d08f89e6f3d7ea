package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

func TestTeamServerKeepsItsOwnCredentials(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "credentials")
	if err := os.WriteFile(profile, []byte(
		"[nebius]\naws_access_key_id=own\naws_secret_access_key=own-secret\nendpoint_url=http://store.test"), 0o600); err != nil {
		t.Fatal(err)
	}
	own := environ.Vars{
		"HOME": t.TempDir(), "AWS_SHARED_CREDENTIALS_FILE": profile, "AWS_ACCESS_KEY_ID": "own", "AWS_SECRET_ACCESS_KEY": "own-secret",
		"AZURE_STORAGE_KEY":        "own-secret",
		credentials.GoogleVariable: `{"type": "service_account", "private_key": "own-secret"}`,
	}
	wanted := &task.Task{Envs: map[string]string{"NEBIUS_ENDPOINT_URL": "http://store.test"}}
	for store, uri := range map[string]string{"s3": "s3://b", "nebius": "nebius://b", "gcs": "gs://b",
		"azure": "https://account.blob.core.windows.net/b"} {
		wanted.FileMounts = append(wanted.FileMounts, task.FileMount{Bucket: &task.Bucket{URI: uri, Store: store}})
	}
	for team, want := range map[bool]int{false: 6, true: 0} {
		m := &Manager{Config: &config.Config{}, Env: provider.Env{Vars: own, Team: team}}
		buckets, err := m.findBuckets(t.Context(), wanted)
		if err != nil {
			t.Fatal(err)
		}
		sent := fmt.Sprint(buckets)
		for _, store := range []string{"aws", "gcp"} {
			m.Config.Logs = config.Logs{Store: store, Region: "us-east-1", Project: "p"}
			settings, err := m.logStore(t.Context(), wanted, func(string) bool { return false })
			sent += fmt.Sprint(settings.CloudWatch, settings.CloudLogging)
			if err != nil {
				t.Fatal(err)
			}
		}
		if got := strings.Count(sent, "own-secret"); got != want {
			t.Errorf("with Team %v, nodes would get %d secrets: %s", team, got, sent)
		}
		m.Config.Tools = config.Tools{CondaChannel: "http://mirror.test", MicromambaURL: "http://mirror.test"}
		if installer := m.installer(); (installer.Channel+installer.URL == "") != team {
			t.Errorf("with Team %v, rclone would come from %+v", team, installer)
		}
		m.Config.Logs.CredentialsFile = profile
		if _, err := m.logStore(t.Context(), wanted, func(string) bool { return false }); team &&
			!strings.Contains(fmt.Sprint(err), "cannot honour credentials_file") {
			t.Errorf("a team server read a file of its own: %v", err)
		}
	}
}
