package controller_test

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/cmd/aloft/providers"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/aws"
	"github.com/aloft-run/aloft/internal/provider/azure"
	"github.com/aloft-run/aloft/internal/provider/cudo"
	"github.com/aloft-run/aloft/internal/provider/gcp"
	"github.com/aloft-run/aloft/internal/provider/ibm"
	"github.com/aloft-run/aloft/internal/provider/lambda"
)

func TestIdentitiesOnClouds(t *testing.T) {
	vars := environ.Vars{
		"HOME": t.TempDir(), "AWS_SECRET_ACCESS_KEY": "mine", "AZURE_SUBSCRIPTION_ID": "sub", "AZURE_CLIENT_SECRET": "mine",
		"CUDO_API_KEY": "cudo-key", "CUDO_PROJECT_ID": "cudo-project", "IBMCLOUD_API_KEY": "ibm-key",
	}
	for _, c := range []struct {
		cloud         provider.Factory
		setting, want string
		role          provider.Controller
	}{
		{cloud: aws.New, want: "aws.remote_identity"},
		{cloud: aws.New, setting: "aws.remote_identity=LOCAL_CREDENTIALS", want: "aws.remote_identity"},
		{cloud: aws.New, setting: "aws.remote_identity=launcher", want: "profile launcher. map[AWS_REGION:here]"},
		{cloud: aws.New, setting: "aws.remote_identity=launcher", role: provider.Controller{Durable: true}, want: "high_availability"},
		{cloud: gcp.New, want: "gcp.remote_identity"},
		{cloud: gcp.New, setting: "gcp.remote_identity=SERVICE_ACCOUNT", want: "map[GOOGLE_CLOUD_PROJECT:project]"},
		{cloud: azure.New, want: "azure.remote_identity"},
		{cloud: azure.New, setting: "azure.remote_identity=launcher", want: "identity launcher. map[AZURE_SUBSCRIPTION_ID:sub]"},
		{cloud: cudo.New, want: "your API key. map[CUDO_API_KEY:cudo-key CUDO_PROJECT_ID:cudo-project]"},
		{cloud: ibm.New, want: "IBMCLOUD_API_KEY:ibm-key"},
		{cloud: lambda.New, want: "there is no API key"},
	} {
		settings, err := config.Load(config.Sources{
			Providers: provider.ConfigRules(providers.All()), Vars: vars, Flags: strings.Fields(c.setting),
			ReadFile: func(string) ([]byte, error) { return nil, fs.ErrNotExist },
		})
		if err != nil {
			t.Fatal(err)
		}
		host := c.cloud(provider.Env{Config: settings, Vars: vars}).(provider.ControllerHost)
		identity, err := host.ControllerIdentity(provider.Place{Region: "here", Scope: "project"}, jobsController, c.role)
		if got := fmt.Sprintln(identity.Note, identity.Vars, err); !strings.Contains(got, c.want) {
			t.Errorf("with %q: got %s want %s", c.setting, got, c.want)
		}
	}
}
