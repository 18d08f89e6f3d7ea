package azure

import (
	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/fake"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// NewSignedIn is New with the SDK's fake credential, as the test's own process has no az on its PATH.
func NewSignedIn(env provider.Env) provider.Provider {
	credential := func() (azcore.TokenCredential, error) { return &fake.TokenCredential{}, nil }
	return vm.New(env, &cloud{env: env, http: env.HTTPClient(), credential: credential})
}

// In is the settings of a user who has that resource_group_vm.
func In(group string) config.Settings { return settings{resourceGroup: group} }
