package ibm

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
)

func keyring() credentials.APIKeySources {
	return credentials.APIKeySources{
		SecretVar: "IBMCLOUD_API_KEY", ScopeVar: "IBMCLOUD_RESOURCE_GROUP_ID",
		Files: []credentials.APIKeyFile{{Path: "~/.ibm/credentials.yaml", Parse: func(text string) credentials.APIKey {
			return credentials.APIKey(credentials.ParseFields[struct {
				Secret string `yaml:"iam_api_key"`
				Scope  string `yaml:"resource_group_id"`
			}](text))
		}}},
		Advice: "make a key at https://cloud.ibm.com/iam/apikeys, and put iam_api_key and resource_group_id in ~/.ibm/credentials.yaml",
	}
}

// identity trades the user's key for tokens, which last an hour.
type identity struct {
	rest.Client
	vars environ.Vars

	// turn is held while the token is read or renewed. Unlike a mutex, it can be waited for under a context.
	turn    chan struct{}
	token   string
	renewAt time.Time
}

func grant(key credentials.APIKey) rest.Request {
	form := url.Values{"grant_type": {"urn:ibm:params:oauth:grant-type:apikey"}, "apikey": {key.Secret}}
	return rest.Request{Method: http.MethodPost, Path: "/identity/token", Body: form, Secret: key.Secret}
}

func (id *identity) key() (credentials.APIKey, error) {
	key, err := keyring().Read(id.vars)
	return key, provider.WithDefaultScope(provider.ThisProvider, err)
}

func (id *identity) credential(ctx context.Context) (rest.Credential, error) {
	if err := wake.Acquire(ctx, id.turn); err != nil {
		return rest.Credential{}, err
	}
	defer func() { <-id.turn }()
	if time.Now().Before(id.renewAt) {
		return rest.Bearer(id.token), nil
	}
	key, err := id.key()
	if err != nil {
		return rest.Credential{}, err
	}
	reply, err := rest.Do[struct {
		Token   string `json:"access_token"`
		Seconds int    `json:"expires_in"`
	}](ctx, &id.Client, grant(key))
	if rest.StatusOf(err) == http.StatusBadRequest {
		err = fmt.Errorf("the API key was refused: %w; %s", err, id.Advice)
	}
	if err != nil {
		// Whatever became of this request, the one that needed the token was not made.
		return rest.Credential{}, &provider.Error{Scope: provider.ThisProvider, Err: err}
	}
	id.token, id.renewAt = reply.Token, time.Now().Add(time.Duration(reply.Seconds)*time.Second*4/5)
	return rest.Bearer(id.token), nil
}

// accountOf reads the account's id from a token. It is empty if the token does not say.
func accountOf(token string) string {
	_, claims, _ := strings.Cut(token, ".")
	claims, _, _ = strings.Cut(claims, ".")
	data, _ := base64.RawURLEncoding.DecodeString(claims)
	var said struct{ Account struct{ BSS string } }
	_ = json.Unmarshal(data, &said)
	return said.Account.BSS
}
