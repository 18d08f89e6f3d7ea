package vm

import (
	"context"
	"testing"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
	"github.com/aloft-run/aloft/internal/wire"
)

type registryCloud struct{ slowCloud }

func (*registryCloud) OpenRegistry(_ context.Context, host string) (*wire.RegistryAuth, error) {
	return &wire.RegistryAuth{Server: host, Password: "the cloud's"}, nil
}

func TestWhoseLoginPullsAnImage(t *testing.T) {
	for _, test := range []struct {
		image    string
		given    *provider.RegistryLogin
		isTeam   bool
		identity string
		want     string
	}{
		{"own.test/app", nil, false, "", "the cloud's"},
		{"app", &provider.RegistryLogin{Server: "own.test"}, false, "", "the cloud's"},
		{"app", &provider.RegistryLogin{Server: "own.test", Password: "the task's"}, false, "", "the task's"},
		{"own.test/app", nil, true, "", ""},
		{"own.test/app", nil, false, config.NoUpload, ""},
		{"app", nil, false, "", ""},
	} {
		spec := provider.Spec{Login: test.given}
		spec.Request.Resources.Image.Container = test.image
		var order wire.NodeOrder
		order.Image, order.Login = sshnode.Image(spec)
		settings := &config.Config{Clouds: map[string]config.Cloud{"slow": {RemoteIdentity: config.ByCluster{{Glob: "*", Value: test.identity}}}}}
		p, got := New(provider.Env{Config: settings, Team: test.isTeam}, &registryCloud{}), ""
		if login := p.ownRegistryLogin(t.Context(), "dev", order, nil); login != nil {
			got = login.Password
		}
		if got != test.want {
			t.Errorf("%+v was pulled with %q", test, got)
		}
	}
}
