package digitalocean

import (
	"cmp"
	"path/filepath"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/credentials"
)

func keyring(vars environ.Vars) credentials.APIKeySources {
	parse := func(text string) credentials.APIKey {
		config := credentials.ParseFields[struct {
			Token    string            `yaml:"access-token"`
			Context  string            `yaml:"context"`
			Contexts map[string]string `yaml:"auth-contexts"`
		}](text)
		// As in doctl, a context that has no token never falls back on another account's.
		if context := cmp.Or(vars["DIGITALOCEAN_CONTEXT"], config.Context, "default"); context != "default" {
			return credentials.APIKey{Secret: config.Contexts[context]}
		}
		return credentials.APIKey{Secret: config.Token}
	}
	return credentials.APIKeySources{
		SecretVar: "DIGITALOCEAN_ACCESS_TOKEN",
		Files: []credentials.APIKeyFile{
			{Path: filepath.Join(cmp.Or(vars["XDG_CONFIG_HOME"], "~/.config"), "doctl/config.yaml"), Parse: parse},
			{Path: "~/Library/Application Support/doctl/config.yaml", Parse: parse},
		},
		Advice: "run `doctl auth init`, and `doctl auth switch` if you use contexts; or set DIGITALOCEAN_ACCESS_TOKEN",
	}
}
