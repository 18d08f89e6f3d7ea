// Package hyperbolic rents machines from Hyperbolic, through its current API or its older marketplace.
package hyperbolic

import (
	"strings"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	name = "hyperbolic"
	// marketplaceRegion is the marketplace's only one.
	marketplaceRegion = "default"
)

// settings is what only Hyperbolic has in its section.
type settings struct{ marketplace bool }

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true,
		Section: config.CloudSection().Only("ssh_proxy_command").With(config.Section{"api": config.OneOf("current marketplace")}),
		Read: func(s config.SectionValues) config.Settings {
			return settings{marketplace: strings.EqualFold(s.Top("api").Word(), "marketplace")}
		},
	}}
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	vendor := rest.Vendor{Name: name, URL: "https://api.hyperbolic.ai", Keyring: keyring(), ScopeOf: scopeOf}
	if config.SettingsOf[settings](env.Config, name).marketplace {
		vendor.URL = "https://api.hyperbolic.xyz"
		return vm.New(env, marketplace{rest.NewAPI(env, vendor)})
	}
	api := rest.NewAPI(env, vendor)
	return vm.New(env, onDemand{api, sshKeys(&api.Client), &vm.Answers[[]option]{}})
}

// facts is what both APIs have in common.
func facts(region func(listed string) string) vm.Facts {
	return vm.Facts{
		Name: name, Title: "Hyperbolic", Setup: keyring().Advice, Catalog: catalog.Rules{Cloud: name, Region: region}, User: "ubuntu",
		ConfigKeys: []string{"api"}, ListsEverywhere: true, OneNode: true, FixedDisk: true, SendsUserKey: true,
	}
}

func keyring() credentials.APIKeySources {
	return credentials.APIKeySources{
		SecretVar: "HYPERBOLIC_API_KEY",
		Files: []credentials.APIKeyFile{
			{Path: "~/.hyperbolic/api_key", Parse: credentials.BareAPIKey},
			{Path: "~/.hyperbolic/config.json", Parse: func(text string) credentials.APIKey {
				return credentials.APIKey{Secret: credentials.ParseFields[struct {
					Key string `yaml:"api_key"`
				}](text).Key}
			}},
		},
		Advice: "make a key at https://app.hyperbolic.ai/settings, and put it in ~/.hyperbolic/api_key",
	}
}

func scopeOf(e *rest.Error) provider.FailureScope {
	switch {
	case e.Mentions("insufficient_balance", "insufficient balance"):
		return provider.ThisProvider
	case e.Mentions("region_disabled"):
		return provider.ThisRegion
	}
	return provider.ThisOffer
}
