package shipping

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"pgregory.net/rapid"

	"github.com/aloft-run/aloft/internal/testenv/seeded"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestSignatureIsTheSDKs(t *testing.T) {
	for _, token := range []string{"", "session"} {
		ours, now := postJSON("https://logs.eu-west-1.amazonaws.com", logsCall{Group: "é"}), time.Now()
		ours.headers["X-Amz-Target"] = "Logs_20140328.CreateLogGroup"
		theirs, _ := http.NewRequestWithContext(t.Context(), ours.method, ours.url, nil)
		for name, value := range ours.headers {
			theirs.Header.Set(name, value)
		}
		sign(ours, wire.AWSKey{ID: "id", Secret: "secret", Token: token}, "eu-west-1", "logs", now)
		key := aws.Credentials{AccessKeyID: "id", SecretAccessKey: "secret", SessionToken: token}
		err := v4.NewSigner().SignHTTP(t.Context(), key, theirs, fmt.Sprintf("%x", sha256.Sum256(ours.body)), "logs", "eu-west-1", now)
		if got, want := ours.headers["Authorization"], theirs.Header.Get("Authorization"); err != nil || got != want {
			t.Errorf("got %s\nwant %s (%v)", got, want, err)
		}
	}
}

func TestEveryByteOfAGrowingLogIsReadOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	seeded.Check(t, func(t *rapid.T) {
		piece := rapid.SampledFrom([]string{
			"a", "\n", "é", strings.Repeat("€", maxLine/2), strings.Repeat("x", maxLine), strings.Repeat("line\n", maxBatchLines),
		})
		pieces := rapid.SliceOfN(piece, 1, 12).Draw(t, "pieces")
		st := stream{Log: path}
		var written, got bytes.Buffer
		for i, piece := range pieces {
			written.WriteString(piece)
			if err := os.WriteFile(path, written.Bytes(), 0o600); err != nil {
				t.Fatal(err)
			}
			ended := i == len(pieces)-1
			for full := ended || rapid.Bool().Draw(t, "read"); full; {
				var b batch
				b, st.Offset, full, _ = st.read(ended)
				for _, l := range b.lines {
					got.WriteString(l.text)
					if len(l.text) > maxLine || !bytes.HasPrefix(written.Bytes()[l.offset:], []byte(l.text)) {
						t.Fatalf("the line at %d, of %d bytes, is too long or misplaced", l.offset, len(l.text))
					}
				}
				if !full && st.Offset < st.end(ended) {
					t.Fatalf("a flush would wait for %d, and the cursor stops at %d", st.end(ended), st.Offset)
				}
			}
		}
		if got.String() != strings.ReplaceAll(written.String(), "\n", "") {
			t.Fatalf("read %d bytes of %d", got.Len(), written.Len())
		}
	})
}

// The server plays each service as its vendor documents it.
func TestNodesOwnIdentities(t *testing.T) {
	const key = `{"AccessKeyId": "id", "SecretAccessKey": "secret", "Token": "token"}`
	mux := http.NewServeMux()
	answer := func(pattern string, isAllowed func(*http.Request) bool, body string) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if !isAllowed(r) {
				w.WriteHeader(http.StatusUnauthorized)
			}
			_, _ = io.WriteString(w, body)
		})
	}
	header := func(name, value string) func(*http.Request) bool {
		return func(r *http.Request) bool { return r.Header.Get(name) == value }
	}
	answer("PUT /latest/api/token", header("X-aws-ec2-metadata-token-ttl-seconds", "60"), "session")
	answer("GET /latest/meta-data/iam/security-credentials/{$}", header("X-aws-ec2-metadata-token", "session"), "role\n")
	answer("GET /latest/meta-data/iam/security-credentials/role", header("X-aws-ec2-metadata-token", "session"), key)
	answer("GET /pod", header("Authorization", "jwt"), key)
	answer("POST /sts", func(r *http.Request) bool { return r.FormValue("WebIdentityToken") == "jwt" },
		"<Credentials><SessionToken>token</SessionToken><SecretAccessKey>secret</SecretAccessKey><AccessKeyId>id</AccessKeyId></Credentials>")
	answer("GET /computeMetadata/v1/instance/service-accounts/default/token",
		header("Metadata-Flavor", "Google"), `{"access_token": "machine"}`)
	answer("POST /token", func(r *http.Request) bool { return r.FormValue("refresh_token") == "login" }, `{"access_token": "user"}`)
	server := httptest.NewServer(mux)
	defer server.Close()
	web, jwt := client(server.Client), filepath.Join(t.TempDir(), "jwt")
	if err := os.WriteFile(jwt, []byte("jwt\n"), 0o600); err != nil {
		t.Fatal(err)
	}

	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "", "AWS_WEB_IDENTITY_TOKEN_FILE": "", "AWS_CONTAINER_CREDENTIALS_FULL_URI": "",
		"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": jwt,
		"AWS_EC2_METADATA_SERVICE_ENDPOINT":      server.URL, "AWS_ENDPOINT_URL_STS": server.URL + "/sts",
		"GCE_METADATA_HOST": server.Listener.Addr().String(),
	} {
		t.Setenv(name, value)
	}
	// Each outranks the one before.
	for _, source := range [][2]string{
		{"AWS_EC2_METADATA_SERVICE_ENDPOINT", server.URL},
		{"AWS_CONTAINER_CREDENTIALS_FULL_URI", server.URL + "/pod"},
		{"AWS_WEB_IDENTITY_TOKEN_FILE", jwt},
	} {
		t.Setenv(source[0], source[1])
		if got, err := ownAWSKey(t.Context(), web, "us-east-1"); err != nil || got != (wire.AWSKey{ID: "id", Secret: "secret", Token: "token"}) {
			t.Errorf("with %s: %+v, %v", source[0], got, err)
		}
		t.Setenv(source[0], server.URL+"/spent")
	}
	login := `{"refresh_token": "login", "token_uri": "` + server.URL + `/token"}`
	for credentials, want := range map[string]string{"": "machine", login: "user"} {
		if got, err := newCloudLogging(web, "", wire.CloudLogging{Credentials: credentials}).token(t.Context()); got != want {
			t.Errorf("got %q (%v), want %q", got, err, want)
		}
	}
}

func TestARefusalQuotesNoKey(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "unknown: "+r.Header.Get("Authorization"), http.StatusUnauthorized)
	}))
	defer server.Close()
	err := otlp{server.Client, server.URL, map[string]string{"Authorization": "Bearer a-private-token"}}.send(t.Context(), batch{})
	if err == nil || !strings.HasSuffix(err.Error(), "unknown: Bearer ***") {
		t.Errorf("got %v", err)
	}
}
