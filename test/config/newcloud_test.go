package config_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cli"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
)

// nimbus is a made-up cloud. Its one offer shows what reached it from the config.
type nimbus struct {
	provider.Provider
	env provider.Env
}

type nimbusSettings struct{ Flavour string }

func describeNimbus() provider.Descriptor {
	return provider.Descriptor{
		New: func(env provider.Env) provider.Provider { return nimbus{env: env} },
		Provider: config.Provider{
			Name: "nimbus", Alias: "nb", Section: config.Section{"flavour": config.OneOf("plain mint")}, TaskKeys: "flavour",
			Read: func(section config.SectionValues) config.Settings {
				return nimbusSettings{section.Top("flavour").Word()}
			},
			Workspace: config.Section{"tenant": config.Text}, AccountKey: "tenant",
			AccountVars: func(tenant string) environ.Vars { return environ.Vars{"NIMBUS_TENANT": tenant} },
		},
	}
}

func (nimbus) Configured() bool { return true }

func (nimbus) Traits() provider.Traits {
	return provider.Traits{Name: "nimbus", Title: "Nimbus", ConfigKeys: []string{"flavour"}}
}

func (n nimbus) Offers(_ context.Context, req provider.Request) ([]provider.Offer, []provider.Refusal) {
	flavour := config.SettingsOf[nimbusSettings](n.env.Config, "nimbus").Flavour
	place := provider.Place{Provider: "nimbus", Region: req.Resources.Region}
	return []provider.Offer{{Place: place, InstanceType: flavour + "." + n.env.Vars["NIMBUS_TENANT"], CPUs: 1, MemoryGB: 1}}, nil
}

func (nimbus) StopLabelling(context.Context, string) error { return nil }

func (nimbus) LabelGPUs(context.Context, string, event.Sink) error {
	return errors.New("nimbus was asked")
}

func TestANewCloudNeedsOnlyItsDescriptor(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		".sky.yaml": "allowed_clouds: [nb]\nnimbus: {flavour: plain}\n" +
			"workspaces: {lab: {nimbus: {tenant: acme}}, shut: {nimbus: {disabled: true}}}",
		"plain.yaml": "resources: {infra: nb/north}",
		"mint.yaml":  "resources: {infra: nimbus}\nconfig: {nimbus: {flavour: mint}}",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const launch = "launch --dryrun "
	for args, want := range map[string]string{
		"gpus label":          "nimbus was asked",
		launch + "plain.yaml": "Nimbus (north)",
		launch + "plain.yaml --config active_workspace=lab":  "plain.acme",
		launch + "mint.yaml --config active_workspace=lab":   "mint.acme",
		launch + "plain.yaml --config active_workspace=shut": "workspace shut",
		launch + "plain.yaml --config nimbus.flavour=salt":   "nimbus.flavour: unknown value",
		launch + "plain.yaml --infra nimbos":                 `did you mean "nimbus"?`,
	} {
		vars := environ.Vars{"HOME": t.TempDir(), "USER": "ann"}
		service := api.New(vars.StateDir(), nil, describeNimbus())
		var out, errOut bytes.Buffer
		cli.Main(t.Context(), cli.Process{
			Args: strings.Fields("aloft " + args), Vars: vars, Stdout: &out, Stderr: &errOut, Service: service,
		})
		if got := out.String() + errOut.String(); !strings.Contains(got, want) {
			t.Errorf("%s: %q is missing from:\n%s", args, want, got)
		}
		if err := service.Close(); err != nil {
			t.Error(err)
		}
	}
}
