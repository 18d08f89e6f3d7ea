package shipping

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/wire"
)

type cloudLogging struct {
	web               client
	endpoint, project string
	token             func(context.Context) (string, error)
}

func newCloudLogging(web client, endpoint string, settings wire.CloudLogging) cloudLogging {
	return cloudLogging{web, endpoint, settings.Project, renewing(func(ctx context.Context) (string, error) {
		req, err := googleTokenRequest(settings.Credentials)
		var answer struct {
			Token string `json:"access_token"`
		}
		if err == nil {
			var body []byte
			if body, err = web.do(ctx, req); err == nil {
				err = json.Unmarshal(body, &answer)
			}
		}
		if err != nil {
			return "", fmt.Errorf("signing in to Google: %w", err)
		}
		return answer.Token, nil
	})}
}

type googleEntry struct {
	Text   string            `json:"textPayload"`
	Time   time.Time         `json:"timestamp"`
	Labels map[string]string `json:"labels"`
}

func (g cloudLogging) send(ctx context.Context, b batch) error {
	token, err := g.token(ctx)
	if err != nil {
		return err
	}
	write := struct {
		Name     string            `json:"logName"`
		Resource map[string]string `json:"resource"`
		Labels   map[string]string `json:"labels"`
		Entries  []googleEntry     `json:"entries"`
	}{Name: "projects/" + g.project + "/logs/aloft", Resource: map[string]string{"type": "global"}, Labels: b.labels}
	for i, l := range b.lines {
		labels := map[string]string{"offset": strconv.FormatInt(l.offset, 10)}
		write.Entries = append(write.Entries, googleEntry{l.text, b.timeOf(i).UTC(), labels})
	}
	req := postJSON(g.endpoint, write)
	req.headers["Authorization"] = "Bearer " + token
	_, err = ask[struct{}](ctx, g.web, req)
	return err
}

// googleTokenRequest asks for a token with the text of a credentials file, or for "" with the node's own identity.
func googleTokenRequest(credentials string) (request, error) {
	if credentials == "" {
		host := cmp.Or(os.Getenv("GCE_METADATA_HOST"), "metadata.google.internal")
		address := "http://" + host + "/computeMetadata/v1/instance/service-accounts/default/token"
		return request{http.MethodGet, address, map[string]string{"Metadata-Flavor": "Google"}, nil}, nil
	}
	var file struct {
		Email        string `json:"client_email"`
		PrivateKey   string `json:"private_key"`
		TokenURI     string `json:"token_uri"`
		ClientID     string `json:"client_id"`
		ClientSecret string `json:"client_secret"`
		RefreshToken string `json:"refresh_token"`
	}
	_ = json.Unmarshal([]byte(credentials), &file) // the client has read it
	address := cmp.Or(file.TokenURI, "https://oauth2.googleapis.com/token")
	if file.RefreshToken != "" {
		return postForm(address, url.Values{
			"grant_type": {"refresh_token"}, "client_id": {file.ClientID}, "client_secret": {file.ClientSecret},
			"refresh_token": {file.RefreshToken},
		}), nil
	}

	parsed, _ := ssh.ParseRawPrivateKey([]byte(file.PrivateKey))
	key, ok := parsed.(*rsa.PrivateKey)
	if !ok {
		return request{}, errors.New("the service account's private_key is damaged; download the key again")
	}
	now, encode := time.Now().Unix(), base64.RawURLEncoding.EncodeToString
	claims, _ := json.Marshal(struct {
		Issuer   string `json:"iss"`
		Scope    string `json:"scope"`
		Audience string `json:"aud"`
		Issued   int64  `json:"iat"`
		Expires  int64  `json:"exp"`
	}{file.Email, "https://www.googleapis.com/auth/logging.write", address, now, now + 3600})
	assertion := encode([]byte(`{"alg":"RS256","typ":"JWT"}`)) + "." + encode(claims)
	digest := sha256.Sum256([]byte(assertion))
	signature, err := rsa.SignPKCS1v15(rand.Reader, key, crypto.SHA256, digest[:])
	form := url.Values{"grant_type": {"urn:ietf:params:oauth:grant-type:jwt-bearer"}, "assertion": {assertion + "." + encode(signature)}}
	return postForm(address, form), err
}
