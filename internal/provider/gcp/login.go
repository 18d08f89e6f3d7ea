package gcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"cloud.google.com/go/compute/metadata"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
)

const (
	setup = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS; to use this machine's own service account, list gcp in allowed_clouds"
	scope = "https://www.googleapis.com/auth/cloud-platform"
)

// login is the caller's Application Default Credentials.
type login struct {
	env provider.Env

	mu     sync.Mutex
	tokens oauth2.TokenSource
	// named is the project that the credentials themselves name.
	named string
}

func (l *login) gcloudDir() string {
	return cmp.Or(l.env.Vars["CLOUDSDK_CONFIG"], filepath.Join(l.env.Vars.Home(), ".config", "gcloud"))
}

// file returns the path of the credentials, or "" if there are none.
func (l *login) file() string {
	if named := l.env.Vars["GOOGLE_APPLICATION_CREDENTIALS"]; named != "" {
		return l.env.Vars.ExpandHome(named)
	}
	path := filepath.Join(l.gcloudDir(), "application_default_credentials.json")
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}

func readText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

func (l *login) open(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	path := l.file()
	if l.tokens != nil {
		return nil
	} else if path == "" {
		l.tokens = google.ComputeTokenSource("", scope)
		return nil
	}
	var file struct {
		Type         google.CredentialsType `json:"type"`
		Project      string                 `json:"project_id"`
		QuotaProject string                 `json:"quota_project_id"`
	}
	data, err := readText(path)
	if err == nil && json.Unmarshal(data, &file) != nil {
		err = errors.New("it is not JSON")
	}
	var credentials *google.Credentials
	if err == nil { // the source outlives this call, and its client bounds each renewal
		credentials, err = google.CredentialsFromJSONWithType(context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, l.env.HTTPClient()), data, file.Type, scope)
	}
	if err != nil {
		return provider.Errorf(provider.ThisProvider, "reading %s: %w; %s", path, err, setup)
	}
	l.tokens, l.named = credentials.TokenSource, cmp.Or(file.Project, file.QuotaProject)
	return nil
}

func (l *login) credential(ctx context.Context) (rest.Credential, error) {
	if err := l.open(ctx); err != nil {
		return rest.Credential{}, err
	}
	type outcome struct {
		token *oauth2.Token
		err   error
	}
	renewed := make(chan outcome, 1)
	go func() {
		token, err := l.tokens.Token()
		renewed <- outcome{token, err}
	}()
	select {
	case <-ctx.Done():
		return rest.Credential{}, context.Cause(ctx)
	case got := <-renewed:
		if got.err != nil {
			return rest.Credential{}, provider.Errorf(provider.ThisProvider, "the credentials gave no token: %.300s; %s", strings.Join(strings.Fields(got.err.Error()), " "), setup)
		}
		return rest.Bearer(got.token.AccessToken), nil
	}
}

func (l *login) project(ctx context.Context) (string, error) {
	if err := l.open(ctx); err != nil {
		return "", err
	}
	project := cmp.Or(l.env.Vars["GOOGLE_CLOUD_PROJECT"], l.env.Vars["CLOUDSDK_CORE_PROJECT"], l.gcloudProject(), l.named)
	if project == "" && l.file() == "" {
		project, _ = metadata.ProjectIDWithContext(ctx) // the error below says what to do
	}
	if project == "" {
		return "", fmt.Errorf("no project is chosen; run `gcloud config set project NAME`, or set GOOGLE_CLOUD_PROJECT")
	}
	return project, nil
}

// gcloudProject reads core.project from gcloud's active configuration.
func (l *login) gcloudProject() string {
	active, _ := readText(filepath.Join(l.gcloudDir(), "active_config")) // absent means the default
	chosen := cmp.Or(l.env.Vars["CLOUDSDK_ACTIVE_CONFIG_NAME"], string(bytes.TrimSpace(active)), "default")
	text, _ := readText(filepath.Join(l.gcloudDir(), "configurations", "config_"+chosen))
	var section string
	for line := range strings.Lines(string(text)) {
		key, value, isPair := strings.Cut(line, "=")
		if key = strings.ToLower(strings.TrimSpace(key)); strings.HasPrefix(key, "[") {
			section = key
		} else if isPair && section == "[core]" && key == "project" {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
