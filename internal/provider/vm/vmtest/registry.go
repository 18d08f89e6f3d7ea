package vmtest

import (
	"testing"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// CheckRegistry holds a cloud to giving a login for its own registries, and none for hosts that only look like them.
func CheckRegistry(t *testing.T, p provider.Provider, user string, hosts ...string) {
	t.Helper()
	opener := p.(*vm.Provider).Cloud().(vm.RegistryOpener)
	for _, host := range hosts {
		login, err := opener.OpenRegistry(t.Context(), host)
		if err != nil || login == nil || login.Server != host || login.Username != user || login.Password == "" {
			t.Errorf("the login to %s is %+v: %v", host, login, err)
		}
		for _, other := range []string{host + ".invalid", host + ":5000", "x.invalid#" + host, "docker.io"} {
			if login, err := opener.OpenRegistry(t.Context(), other); login != nil || err != nil {
				t.Errorf("%s was taken for the cloud's own registry: %v", other, err)
			}
		}
	}
}
