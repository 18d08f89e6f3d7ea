package cudo

import "github.com/aloft-run/aloft/internal/provider/rest"

func keyring() rest.Keyring {
	return rest.Keyring{
		SecretVar: "CUDO_API_KEY", ScopeVar: "CUDO_PROJECT_ID",
		Files:  []rest.KeyFile{{Path: "~/.config/cudo/cudo.yml", Parse: parseConfig}},
		Advice: "run `cudoctl init`, or set CUDO_API_KEY and CUDO_PROJECT_ID",
	}
}

// parseConfig follows the current context to its project and to the key that it names.
func parseConfig(text string) (key rest.Key) {
	config := rest.Fields[struct {
		Current  string `yaml:"current-context"`
		Contexts []struct{ Name, Key, Project string }
		Keys     []struct{ Name, Key string }
	}](text)
	for _, context := range config.Contexts {
		for _, named := range config.Keys {
			if context.Name == config.Current && named.Name == context.Key {
				key = rest.Key{Secret: named.Key, Scope: context.Project}
			}
		}
	}
	return key
}
