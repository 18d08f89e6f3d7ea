package gcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"

	"cloud.google.com/go/compute/metadata"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"golang.org/x/sync/singleflight"

	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
)

const (
	setup = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS; " +
		"to use this machine's own service account, list gcp in allowed_clouds"
	scope = "https://www.googleapis.com/auth/cloud-platform"
)

// login is the caller's Application Default Credentials.
type login struct {
	env provider.Env

	mu     sync.Mutex
	tokens oauth2.TokenSource
	// named is the project that the credentials themselves name.
	named string
	// renewing has callers wait on a channel, and not on the lock that tokens holds while it asks Google.
	renewing singleflight.Group
}

func (l *login) sources() credentials.Sources { return credentials.Sources{Own: l.env.Vars} }

func (l *login) open(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	path := l.sources().GoogleFile()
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
	data := []byte(l.sources().Read(path))
	if len(data) == 0 {
		return provider.Errorf(provider.ThisProvider, "nothing can be read from %s; %s", path, setup)
	} else if json.Unmarshal(data, &file) != nil {
		return provider.Errorf(provider.ThisProvider, "%s is not JSON; %s", path, setup)
	}
	// The source outlives this call, and its client bounds each renewal.
	found, err := google.CredentialsFromJSONWithType(context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, l.env.HTTPClient()),
		data, file.Type, scope)
	if err != nil {
		return provider.Errorf(provider.ThisProvider, "reading %s: %w; %s", path, err, setup)
	}
	l.tokens, l.named = found.TokenSource, cmp.Or(file.Project, file.QuotaProject)
	return nil
}

func (l *login) credential(ctx context.Context) (rest.Credential, error) {
	if err := l.open(ctx); err != nil {
		return rest.Credential{}, err
	}
	renewed := l.renewing.DoChan("", func() (any, error) { return l.tokens.Token() })
	select {
	case <-ctx.Done():
		return rest.Credential{}, context.Cause(ctx)
	case got := <-renewed:
		if got.Err != nil {
			return rest.Credential{}, provider.Errorf(provider.ThisProvider, "the credentials gave no token: %.300s; %s",
				strings.Join(strings.Fields(got.Err.Error()), " "), setup)
		}
		return rest.Bearer(got.Val.(*oauth2.Token).AccessToken), nil
	}
}

func (l *login) project(ctx context.Context) (string, error) {
	if err := l.open(ctx); err != nil {
		return "", err
	}
	project := cmp.Or(l.sources().NamedProject(), l.sources().GcloudProject(), l.named)
	if project == "" && l.sources().GoogleFile() == "" {
		project, _ = metadata.ProjectIDWithContext(ctx) // the error below says what to do
	}
	if project == "" {
		return "", errors.New("no project is chosen; run `gcloud config set project NAME`, or set GOOGLE_CLOUD_PROJECT")
	}
	return project, nil
}
