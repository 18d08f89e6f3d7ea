package nebius

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
)

const (
	// keyFileVar names a service account's key, which then beats any token. A workspace's credentials_file_path sets it.
	keyFileVar     = "ALOFT_NEBIUS_CREDENTIALS_FILE"
	defaultKeyFile = "~/.nebius/credentials.json"
	keyAdvice      = "make a key with `nebius iam auth-public-key generate --service-account-id ID --output " + defaultKeyFile + "`"
)

func tokens() credentials.APIKeySources {
	return credentials.APIKeySources{
		SecretVar: "NEBIUS_IAM_TOKEN",
		Files:     []credentials.APIKeyFile{{Path: "~/.nebius/NEBIUS_IAM_TOKEN.txt", Parse: credentials.BareAPIKey}},
		Advice:    "run `nebius iam get-access-token > ~/.nebius/NEBIUS_IAM_TOKEN.txt`, or " + keyAdvice,
	}
}

// login gives the user's token, or one for a service account's key.
type login struct {
	vars     environ.Vars
	exchange rest.Client

	// turn is held while the rest is used. It is no mutex, so that waiting for it can be cancelled.
	turn    chan struct{}
	token   string
	renewAt time.Time
}

func newLogin(vars environ.Vars, client func() *http.Client) *login {
	return &login{vars: vars, turn: make(chan struct{}, 1), exchange: rest.Client{
		HTTP: client, Base: cmp.Or(vars["ALOFT_NEBIUS_EXCHANGE_URL"], "https://auth.eu.nebius.com"), Advice: keyAdvice,
		ScopeOf: func(*rest.Error) provider.FailureScope { return provider.ThisProvider },
	}}
}

// keyFile is empty if a token is to be used.
func (l *login) keyFile() string {
	if file := l.vars[keyFileVar]; file != "" {
		return file
	} else if _, err := os.Stat(l.vars.ExpandHome(defaultKeyFile)); err == nil && !tokens().Exists(l.vars) {
		return defaultKeyFile
	}
	return ""
}

func (c *cloud) Configured() bool { return tokens().Exists(c.vars) || c.login.keyFile() != "" }

func (l *login) credential(ctx context.Context) (rest.Credential, error) {
	file := l.keyFile()
	if file == "" {
		token, err := tokens().Read(l.vars)
		return rest.Bearer(token.Secret), provider.WithDefaultScope(provider.ThisProvider, err)
	}
	if err := wake.Acquire(ctx, l.turn); err != nil {
		return rest.Credential{}, err
	}
	defer func() { <-l.turn }()
	if time.Now().After(l.renewAt) {
		if err := l.renew(ctx, file); err != nil {
			return rest.Credential{}, provider.WithDefaultScope(provider.ThisProvider, fmt.Errorf("logging in with %s: %w", file, err))
		}
	}
	return rest.Bearer(l.token), nil
}

func (l *login) renew(ctx context.Context, file string) error {
	claim, err := signClaim(l.vars.ExpandHome(file))
	if err != nil {
		return err
	}
	const oauth = "urn:ietf:params:oauth:"
	grant, err := rest.Do[struct {
		Token   string    `json:"access_token"`
		Seconds rest.Text `json:"expires_in"`
	}](ctx, &l.exchange, rest.Request{Method: http.MethodPost, Path: "/oauth2/token/exchange", Secret: claim, Body: url.Values{
		"grant_type": {oauth + "grant-type:token-exchange"}, "requested_token_type": {oauth + "token-type:access_token"},
		"subject_token": {claim}, "subject_token_type": {oauth + "token-type:jwt"},
	}})
	if err == nil {
		l.token, l.renewAt = grant.Token, time.Now().Round(0).Add(time.Duration(grant.Seconds.Int())*time.Second/2) // a laptop may sleep
	}
	return err
}

// signClaim returns a JWT that says, for five minutes, that its bearer is the key's service account.
func signClaim(file string) (string, error) {
	text, err := yamlfile.ReadFile(file)
	if err != nil {
		return "", err
	}
	var stored struct {
		Key struct {
			Kid, Iss, Sub string
			PEM           string `json:"private-key"`
		} `json:"subject-credentials"`
	}
	_ = json.Unmarshal(text, &stored) // a parser's complaint could quote the key
	key, err := jwt.ParseRSAPrivateKeyFromPEM([]byte(stored.Key.PEM))
	if err != nil || stored.Key.Kid == "" {
		return "", fmt.Errorf("it holds no service account's RSA key that can be read; %s", keyAdvice)
	}
	claim := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.RegisteredClaims{
		Issuer: stored.Key.Iss, Subject: stored.Key.Sub, ExpiresAt: jwt.NewNumericDate(time.Now().Add(5 * time.Minute)),
	})
	claim.Header["kid"] = stored.Key.Kid
	return claim.SignedString(key)
}

// readWord returns the text of a file that need not exist.
func readWord(vars environ.Vars, file string) string {
	text, _ := yamlfile.ReadFile(vars.ExpandHome(file))
	return strings.TrimSpace(string(text))
}
