package config_test

import (
	"errors"
	"io/fs"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
)

func TestNoClientNamesTheCodeThatATeamsServerImports(t *testing.T) {
	server := serverWith(t, "admin_policy: team.Policy")
	for _, text := range []string{"admin_policy: mine.Policy", "admin_policy: ''", "workspaces: {default: {admin_policy: mine.Policy}}"} {
		for _, texts := range []config.Texts{{Files: []string{text}}, {Overrides: []string{text}}} {
			for _, trust := range []config.Trust{config.Member, config.Admin} {
				if combined, err := server.Combine(config.Combination{Texts: texts, Trust: trust}); err == nil {
					t.Errorf("%s was accepted, and the policy is %q", text, combined.Server.AdminPolicy)
				}
			}
		}
	}
}

func TestWhereAPolicyMayBeNamed(t *testing.T) {
	for _, c := range []struct{ file, variable, policy, fault string }{
		{"/home/.sky/config.yaml", "", "team.rules.Policy", ""},
		{"/home/.sky/config.yaml", "", "Policy", "package.Class"},
		{"/home/.sky/config.yaml", "", "ftp://team.test", "http(s)://"},
		{".sky.yaml", "", "https://team.test", ""},
		{".sky.yaml", "", "team.Policy", "SKYPILOT_PROJECT_CONFIG=.sky.yaml"},
		{".sky.yaml", ".sky.yaml", "team.Policy", ""},
	} {
		loaded, err := config.Load(config.Sources{
			Providers: rules(), Vars: environ.Vars{"HOME": "/home", "SKYPILOT_PROJECT_CONFIG": c.variable},
			ReadFile: func(path string) ([]byte, error) {
				if path != c.file {
					return nil, fs.ErrNotExist
				}
				return []byte("admin_policy: " + c.policy), nil
			},
		})
		if err == nil && (c.fault != "" || loaded.Server.AdminPolicy != c.policy) {
			err = errors.New("it was loaded as " + loaded.Server.AdminPolicy)
		}
		if err != nil && (c.fault == "" || !strings.Contains(err.Error(), c.fault)) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
