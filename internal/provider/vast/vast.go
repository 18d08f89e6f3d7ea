// Package vast rents instances, which are containers on other people's hosts, from Vast's market.
package vast

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

const name = "vast"

type cloud struct {
	*rest.API
	env      provider.Env
	settings settings
	searches vm.Answers[[]ask]
}

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true, ContainersOnly: true, InfraForm: "vast/COUNTRY", Read: readSettings,
		Section: config.CloudSection().Only("ssh_proxy_command").With(config.Section{
			"datacenter_only": config.Bool, "create_instance_kwargs": config.FreeForm,
		}),
		TaskKeys: "datacenter_only create_instance_kwargs",
	}}
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	api := rest.NewAPI(env, rest.Vendor{
		Name: name, URL: "https://console.vast.ai/api", Keyring: keyring(), ScopeOf: scopeOf,
		Rates: []rest.Rate{
			{Of: "PUT /v0/asks/*", Gap: 4500 * time.Millisecond}, {Of: "DELETE /v0/instances/*", Gap: 3 * time.Second},
			{Of: "GET /v1/instances/", Gap: time.Second}, {Of: "POST /v0/bundles/", Gap: time.Second},
		},
	})
	api.Amend = amend
	return vm.New(env, &cloud{API: api, env: env, settings: config.SettingsOf[settings](env.Config, name)})
}

func keyring() credentials.APIKeySources {
	return credentials.APIKeySources{
		SecretVar: "VAST_API_KEY",
		Files: []credentials.APIKeyFile{
			{Path: "~/.config/vastai/vast_api_key", Parse: credentials.BareAPIKey}, {Path: "~/.vast_api_key", Parse: credentials.BareAPIKey},
		},
		Advice: "make one at https://cloud.vast.ai/manage-keys/, and put it in ~/.config/vastai/vast_api_key",
	}
}

func (*cloud) Facts() vm.Facts {
	return vm.Facts{
		Name: name, Title: "Vast", Setup: keyring().Advice, Catalog: rules(), User: "aloft",
		Honours: []task.Setting{task.SettingSpot, task.SettingPorts}, ConfigKeys: []string{"datacenter_only", "create_instance_kwargs"},
		ListsEverywhere: true, ListsLabels: true, OneNode: true, NoReboot: true, PollEvery: 10 * time.Second,
	}
}

// outcome is in the reply to each change. Any part may be missing, and a failure may come with the status 200.
type outcome struct {
	Success *bool
	Error   string
	Msg     string
}

func (o outcome) failed() bool { return o.Success != nil && !*o.Success }

func (o outcome) String() string { return strings.TrimSpace(o.Error + " " + o.Msg) }

// amend keeps both the code and the message, and tells a key that is refused from something that is not found.
func amend(failure *rest.Error, body []byte) {
	var said outcome
	if json.Unmarshal(body, &said) == nil && said.Msg != "" {
		failure.Code, failure.Message = said.Error, said.Msg
	}
	if said.Error == "auth_error" {
		failure.Status = http.StatusUnauthorized
	}
}

func scopeOf(e *rest.Error) provider.FailureScope {
	if e.Mentions("credit", "balance") {
		return provider.ThisProvider
	}
	return provider.ThisOffer
}

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	user, err := rest.Get[struct{ ID rest.Text }](ctx, &c.Client, "/v0/users/current/", nil)
	if err == nil && user.ID == "" {
		err = errors.New("the reply does not say whose the key is")
	}
	return vm.Account{ID: fmt.Sprint("user ", user.ID)}, err
}

// ControllerIdentity implements vm.ControllerHost.
func (*cloud) ControllerIdentity(provider.Place, string) (provider.Identity, error) {
	return provider.Identity{}, errors.New("a controller needs your API key, which the owner of its host could read")
}

// Sweep has nothing to do, as an instance is all that a cluster has.
func (*cloud) Sweep(context.Context, provider.Ref) error { return nil }
