package credentials

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
)

// GoogleVariable holds the text of a credentials file, where there is no file to point at.
const GoogleVariable = "GOOGLE_APPLICATION_CREDENTIALS_JSON"

// Google is a service account's key, or a user's login. Type is empty if none was found.
type Google struct {
	Type         string `json:"type"`
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret"`
	RefreshToken string `json:"refresh_token"`
	Project      string `json:"project_id"`
	QuotaProject string `json:"quota_project_id"`

	// JSON is the whole file, on one line.
	JSON  string `json:"-"`
	Given bool   `json:"-"`
}

// The types of credentials that work away from the machine that has them.
const (
	ServiceAccount = "service_account"
	AuthorizedUser = "authorized_user"
)

// Google reads a file, or for "" the application default credentials.
func (s Sources) Google(file string) (g Google, err error) {
	gcloud := s.path("CLOUDSDK_CONFIG", "~/.config/gcloud")
	source, text := GoogleVariable, s.Get(GoogleVariable)
	if named := cmp.Or(file, s.Own["GOOGLE_APPLICATION_CREDENTIALS"]); file != "" || text == "" {
		source = cmp.Or(named, filepath.Join(gcloud, "application_default_credentials.json"))
		if text = s.Read(source); text == "" && named != "" {
			return g, fmt.Errorf("the credentials file %s is missing or empty", named)
		}
	}
	if text != "" {
		var line bytes.Buffer
		if json.Compact(&line, []byte(text)) != nil || json.Unmarshal(line.Bytes(), &g) != nil || g.Type != ServiceAccount && g.Type != AuthorizedUser {
			return Google{}, fmt.Errorf("%s is neither a service account's key nor a login, which are what a node can use; run `gcloud auth application-default login`", source)
		}
		g.JSON, g.Given = line.String(), file == "" && s.Given[GoogleVariable] != ""
	}
	active := s.Read(filepath.Join(gcloud, "configurations", "config_"+cmp.Or(s.Read(filepath.Join(gcloud, "active_config")), "default")))
	g.Project = cmp.Or(s.Get("GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT"), g.Project, Field(active, "project"), g.QuotaProject)
	return g, nil
}
