package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/aloft-run/aloft/internal/wire"
)

// tokenUser is the user with whom a registry takes a token for the password.
const tokenUser = "00000000-0000-0000-0000-000000000000"

// OpenRegistry implements vm.RegistryOpener. The registry exchanges the user's token for one that opens only itself.
func (c *cloud) OpenRegistry(ctx context.Context, host string) (*wire.RegistryAuth, error) {
	if !regexp.MustCompile(`^[a-z0-9-]+\.azurecr\.io$`).MatchString(host) {
		return nil, nil
	}
	credential, err := c.credential()
	if err != nil {
		return nil, err
	}
	token, err := credential.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{management + "/.default"}})
	if err != nil {
		return nil, err
	}
	form := url.Values{"grant_type": {"access_token"}, "service": {host}, "access_token": {token.Token}}
	address := cmp.Or(c.env.Vars["ALOFT_AZURE_URL"], "https://"+host) + "/oauth2/exchange"
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	res, err := c.http.Transport.RoundTrip(req) // a redirect must not carry the token elsewhere
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	var reply struct {
		Token string `json:"refresh_token"`
	}
	if err := json.NewDecoder(io.LimitReader(res.Body, 1<<20)).Decode(&reply); err != nil || reply.Token == "" {
		return nil, fmt.Errorf("%s answered %s; you need the role AcrPull on it", host, res.Status)
	}
	return &wire.RegistryAuth{Server: host, Username: tokenUser, Password: reply.Token}, nil
}
