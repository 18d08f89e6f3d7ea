// Package runpod rents pods, which are containers, from RunPod's Secure Cloud.
package runpod

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	name = "runpod"
	// keyVar holds the user's key here, and in a pod the key of that pod alone.
	keyVar = "RUNPOD_API_KEY"
)

type cloud struct {
	*rest.API
	env      provider.Env
	products vm.Answers[[]product]
	// made holds the ID of each pod that this provider has made.
	made sync.Map
	// unanswered has the provider.Spec of each name whose last create failed. Only a list can show what that made.
	unanswered sync.Map
}

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true, ContainersOnly: true, Section: config.CloudSection().Only("ssh_proxy_command"),
		SmallestNode: "cpus: 1+, memory: 1+, disk_size: 10",
		VolumeTypes:  []string{task.VolumeRunPod},
		VolumeAdvice: "a volume of this type is on RunPod; write " + volumeInfra,
	}}
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	c := &cloud{env: env, API: rest.NewAPI(env, rest.Vendor{
		Name: name, URL: "https://api.runpod.io/v2", Keyring: keyring(), Rates: []rest.Rate{{Gap: time.Second}},
	})}
	return withVolumes{vm.New(env, c), c}
}

func keyring() credentials.APIKeySources {
	return credentials.APIKeySources{
		SecretVar: keyVar,
		Files:     []credentials.APIKeyFile{{Path: "~/.runpod/config.toml", Parse: parseConfig}},
		Advice:    "make one that may write at https://console.runpod.io/user/settings, and set RUNPOD_API_KEY or run `runpod config`",
	}
}

// parseConfig reads the file as RunPod's Python package writes it, or as runpodctl does.
func parseConfig(text string) (key credentials.APIKey) {
	section := ""
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		field, value, isPair := strings.Cut(line, "=")
		field, value = strings.TrimSpace(field), strings.Trim(strings.TrimSpace(value), `"'`)
		switch {
		case !isPair && strings.HasPrefix(field, "["):
			section = strings.Trim(field, "[] ")
		case value != "" && (section == "default" && field == "api_key" || section == "" && strings.EqualFold(field, "apikey")):
			key.Secret = value
		}
	}
	return key
}

func (c *cloud) Facts() vm.Facts {
	return vm.Facts{
		Name: name, Title: "RunPod", Setup: keyring().Advice, Catalog: c.rules(), User: "aloft",
		Honours:         []task.Setting{task.SettingZone, task.SettingPorts},
		ListsEverywhere: true, ListsLabels: true, OneNode: true, NoReboot: true, PollEvery: 10 * time.Second,
	}
}

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	return c.AccountOfKey(ctx, "/registries")
}

// ControllerIdentity implements vm.ControllerHost.
func (*cloud) ControllerIdentity(provider.Place, string) (provider.Identity, error) {
	return provider.Identity{}, errors.New("a pod loses its disk when it restarts, and a controller keeps its records there")
}
