package nebius

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/aloft-run/aloft/internal/provider/rest/resttest"
	"github.com/aloft-run/aloft/internal/task"
)

func (f *fake) exchange(r request) (int, any) {
	claim, err := jwt.Parse(r.FormValue("subject_token"), func(*jwt.Token) (any, error) { return f.account["publicKey"], nil },
		jwt.WithValidMethods([]string{"RS256"}), jwt.WithExpirationRequired(),
		jwt.WithIssuer("serviceaccount-1"), jwt.WithSubject("serviceaccount-1"))
	if err != nil || claim.Header["kid"] != "publickey-1" || r.FormValue("grant_type") != "urn:ietf:params:oauth:grant-type:token-exchange" ||
		r.FormValue("subject_token_type") != "urn:ietf:params:oauth:token-type:jwt" {
		return http.StatusBadRequest, fields{"error": "invalid_grant"}
	}
	f.Add("token", "own-token", nil)
	return http.StatusOK, fields{"access_token": resttest.Key + ".exchanged", "expires_in": 43200}
}

func TestAServiceAccountsKeyIsExchangedForTokens(t *testing.T) {
	t.Parallel()
	key, _ := rsa.GenerateKey(rand.Reader, 1024) //nolint:gosec // a larger one takes long to make
	encoded, _ := x509.MarshalPKCS8PrivateKey(key)
	file, _ := json.Marshal(fields{"subject-credentials": fields{
		"alg": "RS256", "kid": "publickey-1", "iss": "serviceaccount-1", "sub": "serviceaccount-1",
		"private-key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded})),
	}})
	subject.Simulate(t, task.Resources{}, func(s *resttest.Session) {
		check := func() string {
			s.Reconfigure(nil)
			return s.Provider.Check(s.T.Context())[0].Problem
		}
		s.User.Write(defaultKeyFile, `{"subject-credentials": {"private-key": "hunter2"`)
		if problem := check(); problem != "" {
			t.Errorf("the token does not win: %s", problem)
		}
		_ = os.Remove(s.User.Vars.ExpandHome("~/.nebius/NEBIUS_IAM_TOKEN.txt"))
		if problem := check(); !strings.Contains(problem, "no service account's RSA key") || strings.Contains(problem, "hunter2") {
			t.Errorf("with a damaged key, the check says %q", problem)
		}
		s.User.Write(defaultKeyFile, string(file))
		if problem := check(); !strings.Contains(problem, "invalid_grant") {
			t.Errorf("with a key that the account lacks, the check says %q", problem)
		}
		s.Look(func() { accountOf(s)["publicKey"] = &key.PublicKey })
		s.Reconfigure(nil)
		s.Launch()
		time.Sleep(12 * time.Hour)
		if _, err := s.Provider.Inspect(s.T.Context(), s.Spec.Ref); err != nil || len(s.Of("token")) != 2 {
			t.Errorf("in twelve hours it asked for %d tokens: %v", len(s.Of("token")), err)
		}
	})
}
