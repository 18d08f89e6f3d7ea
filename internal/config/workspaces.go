package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// DefaultWorkspace always exists.
const DefaultWorkspace = "default"

// Workspace says who may use a workspace. What it sets for infrastructure is merged into a Config when it is active.
type Workspace struct {
	Private      bool     `json:"private,omitempty"`
	AllowedUsers []string `json:"allowed_users,omitempty"`
	// Disabled lists the infrastructure that it may not use.
	Disabled []string `json:"disabled,omitempty"`
}

// Admits reports whether a user who is no admin may use the workspace.
func (w Workspace) Admits(id, name string) bool {
	return !w.Private || slices.ContainsFunc(w.AllowedUsers, func(allowed string) bool { return allowed == id || strings.EqualFold(allowed, name) })
}

// ActiveWorkspace is where new clusters go.
func (c *Config) ActiveWorkspace() string { return cmp.Or(c.Workspace, DefaultWorkspace) }

func (s stack) workspaces() map[string]Workspace {
	all := map[string]Workspace{DefaultWorkspace: {}}
	for _, source := range s.all().at("workspaces") {
		for _, entry := range source.Entries() {
			ls := s.all().at("workspaces", entry.Name())
			w := Workspace{Private: ls.top("private").Bool(), AllowedUsers: ls.top("allowed_users").Texts()}
			for _, cloud := range cloudsAndStores() {
				if ls.top(cloud, "disabled").Bool() {
					w.Disabled = append(w.Disabled, cloud)
				}
			}
			all[entry.Name()] = w
		}
	}
	return all
}

// within returns the stack with a workspace's settings above every file, and the variables that pick its accounts.
func (s stack) within(workspace string) (stack, environ.Vars) {
	own := s.all().at("workspaces", workspace)
	var settings layers
	for _, n := range own {
		n = n.Clone(&yamlfile.Report{})
		n.Delete("private", "allowed_users")
		for _, cloud := range n.Entries() {
			cloud.Delete("disabled", "profile", "project_id")
		}
		n.Children = slices.DeleteFunc(n.Children, func(cloud *yamlfile.Node) bool { return len(cloud.Children) == 0 })
		settings = append(settings, n)
	}
	var vars environ.Vars
	if profile := own.top("aws", "profile").Word(); profile != "" {
		// Keys in the environment would beat the profile.
		vars = vars.With(environ.Vars{"AWS_PROFILE": profile, "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_SESSION_TOKEN": ""})
	}
	if project := own.top("gcp", "project_id").Word(); project != "" {
		vars = vars.With(environ.Vars{"CLOUDSDK_CORE_PROJECT": project, "GOOGLE_CLOUD_PROJECT": project})
	}
	return stack{s.files, slices.Concat(settings, s.overrides)}, vars
}
