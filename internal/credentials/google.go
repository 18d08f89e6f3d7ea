package credentials

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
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

func (s Sources) gcloud(path ...string) string {
	return filepath.Join(append([]string{s.path("CLOUDSDK_CONFIG", "~/.config/gcloud")}, path...)...)
}

// GoogleFile is the path of the user's application default credentials. It is "" if none is named, and gcloud has made none.
func (s Sources) GoogleFile() string {
	if named := s.path("GOOGLE_APPLICATION_CREDENTIALS", ""); named != "" {
		return named
	} else if usual := s.gcloud("application_default_credentials.json"); s.Read(usual) != "" {
		return usual
	}
	return ""
}

// NamedProject is the Google project that a variable names, or "".
func (s Sources) NamedProject() string { return s.Get("GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT") }

// GcloudProject is core.project in gcloud's active configuration, or "".
func (s Sources) GcloudProject() string {
	active := cmp.Or(s.Own["CLOUDSDK_ACTIVE_CONFIG_NAME"], s.Read(s.gcloud("active_config")), "default")
	_, core, _ := strings.Cut(s.Read(s.gcloud("configurations", "config_"+active)), "[core]")
	core, _, _ = strings.Cut(core, "\n[")
	return Field(core, "project")
}

// Google reads a file, or for "" the application default credentials.
func (s Sources) Google(file string) (g Google, err error) {
	source, text := GoogleVariable, s.Get(GoogleVariable)
	if file != "" || text == "" {
		source = cmp.Or(file, s.GoogleFile())
		if text = s.Read(source); text == "" && source != "" {
			return g, fmt.Errorf("the credentials file %s is missing or empty", source)
		}
	}
	if text != "" {
		var line bytes.Buffer
		if json.Compact(&line, []byte(text)) != nil || json.Unmarshal(line.Bytes(), &g) != nil ||
			g.Type != ServiceAccount && g.Type != AuthorizedUser {
			return Google{}, fmt.Errorf(
				"%s is neither a service account's key nor a login, which are what a node can use; run `gcloud auth application-default login`", source)
		}
		g.JSON, g.Given = line.String(), file == "" && s.Given[GoogleVariable] != ""
	}
	g.Project = cmp.Or(s.NamedProject(), g.Project, s.GcloudProject(), g.QuotaProject)
	return g, nil
}
