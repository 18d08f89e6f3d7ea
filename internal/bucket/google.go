package bucket

import (
	"encoding/json"
	"strings"

	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

func (f Finder) google(at location) (Access, error) {
	found, err := f.Google("")
	if err != nil {
		return Access{}, err
	}
	a := Access{
		Remote: rclone.Remote{URI: "gs://" + at.path, Path: at.path,
			Settings: map[string]string{"type": "gcs", "bucket_policy_only": "true", "project_number": found.Project}},
		Cloud: "gcp", Given: found.Given, Advice: "give the task a service account's key as the secret " + credentials.GoogleVariable,
	}
	if f.Own != nil {
		a.Advice = "run `gcloud auth application-default login`, or " + a.Advice
	}
	if host := f.Get("STORAGE_EMULATOR_HOST"); host != "" {
		if !strings.Contains(host, "://") {
			host = "http://" + host
		}
		a.Remote.Settings["endpoint"] = strings.TrimSuffix(host, "/") + "/storage/v1/"
	}
	switch found.Type {
	case credentials.ServiceAccount:
		a.Remote.Secrets = map[string]string{"service_account_credentials": found.JSON}
	case credentials.AuthorizedUser:
		// A token that has long expired, so that rclone starts by renewing it.
		token, _ := json.Marshal(map[string]string{"access_token": "none", "refresh_token": found.RefreshToken, "expiry": "2000-01-01T00:00:00Z"})
		a.Remote.Secrets = map[string]string{"client_id": found.ClientID, "client_secret": found.ClientSecret, "token": string(token)}
	}
	return a, nil
}
