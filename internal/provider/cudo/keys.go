package cudo

import (
	"github.com/aloft-run/aloft/internal/credentials"
)

func keyring() credentials.APIKeySources {
	return credentials.APIKeySources{
		SecretVar: "CUDO_API_KEY", ScopeVar: "CUDO_PROJECT_ID",
		Files:  []credentials.APIKeyFile{{Path: "~/.config/cudo/cudo.yml", Parse: parseConfig}},
		Advice: "run `cudoctl init`, or set CUDO_API_KEY and CUDO_PROJECT_ID",
	}
}

// parseConfig follows the current context to its project and to the key that it names.
func parseConfig(text string) (key credentials.APIKey) {
	config := credentials.ParseFields[struct {
		Current  string `yaml:"current-context"`
		Contexts []struct{ Name, Key, Project string }
		Keys     []struct{ Name, Key string }
	}](text)
	for _, context := range config.Contexts {
		for _, named := range config.Keys {
			if context.Name == config.Current && named.Name == context.Key {
				key = credentials.APIKey{Secret: named.Key, Scope: context.Project}
			}
		}
	}
	return key
}
