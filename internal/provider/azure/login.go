package azure

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
)

const setup = "run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID, AZURE_CLIENT_SECRET and AZURE_SUBSCRIPTION_ID; " +
	"the last alone picks this machine's managed identity"

func (c *cloud) Configured() bool {
	return c.env.Vars["AZURE_CLIENT_ID"] != "" || c.subscription() != ""
}

func (c *cloud) subscription() string {
	return cmp.Or(c.env.Vars["AZURE_SUBSCRIPTION_ID"], c.loginSubscription())
}

// loginSubscription is the default one of `az login`.
func (c *cloud) loginSubscription() string {
	var profile struct {
		Subscriptions []struct {
			ID        string
			IsDefault bool
		}
	}
	data, _ := os.ReadFile(filepath.Join(cmp.Or(c.env.Vars["AZURE_CONFIG_DIR"], filepath.Join(c.env.Vars.Home(), ".azure")),
		"azureProfile.json"))
	_ = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &profile) // one that cannot be read names none
	for _, subscription := range profile.Subscriptions {
		if subscription.IsDefault {
			return subscription.ID
		}
	}
	return ""
}

// signIn picks the one kind of credential that there are signs of. The SDK's own chain would wait for a metadata address first.
func (c *cloud) signIn() (_ azcore.TokenCredential, err error) {
	vars, options := c.env.Vars, azcore.ClientOptions{Transport: c.http}
	tenant, client := vars["AZURE_TENANT_ID"], vars["AZURE_CLIENT_ID"]
	var source azcore.TokenCredential
	switch _, noCLI := exec.LookPath("az"); {
	case vars["AZURE_CLIENT_SECRET"] != "":
		source, err = azidentity.NewClientSecretCredential(tenant, client, vars["AZURE_CLIENT_SECRET"],
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options})
	case vars["AZURE_CLIENT_CERTIFICATE_PATH"] != "":
		source, err = azidentity.NewEnvironmentCredential(&azidentity.EnvironmentCredentialOptions{ClientOptions: options})
	case vars["AZURE_FEDERATED_TOKEN_FILE"] != "":
		source, err = azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
			ClientOptions: options, TenantID: tenant, ClientID: client, TokenFilePath: vars["AZURE_FEDERATED_TOKEN_FILE"],
		})
	case c.loginSubscription() != "" && noCLI != nil:
		err = noCLI
	case c.loginSubscription() != "":
		source, err = azidentity.NewAzureCLICredential(&azidentity.AzureCLICredentialOptions{TenantID: tenant})
	case client != "":
		source, err = azidentity.NewManagedIdentityCredential(&azidentity.ManagedIdentityCredentialOptions{
			ClientOptions: options, ID: azidentity.ClientID(client),
		})
	default:
		source, err = azidentity.NewManagedIdentityCredential(&azidentity.ManagedIdentityCredentialOptions{ClientOptions: options})
	}
	if err != nil {
		return nil, provider.Errorf(provider.ThisProvider, "signing in: %w; %s", err, setup)
	}
	return &sharedToken{source: source, turn: make(chan struct{}, 1)}, nil
}

// sharedToken lets all clients use one token, as each from `az` takes a second.
type sharedToken struct {
	source azcore.TokenCredential

	// turn is held while the token is read or renewed. Unlike a mutex, it can be waited for under a context.
	turn  chan struct{}
	token azcore.AccessToken
}

func (s *sharedToken) GetToken(ctx context.Context, options policy.TokenRequestOptions) (_ azcore.AccessToken, err error) {
	if err := wake.Acquire(ctx, s.turn); err != nil {
		return azcore.AccessToken{}, err
	}
	defer func() { <-s.turn }()
	if time.Until(s.token.ExpiresOn) < 5*time.Minute {
		if s.token, err = s.source.GetToken(ctx, options); err != nil && ctx.Err() == nil {
			err = provider.Errorf(provider.ThisProvider, "the credentials gave no token: %.300s; %s",
				strings.Join(strings.Fields(err.Error()), " "), setup)
		}
	}
	return s.token, err
}
