package data_test

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/stores"
)

// tenant is a user of one store.
type tenant struct {
	user
	store *stores.Store
}

func newTenant(t *testing.T, store *stores.Store) tenant {
	u := tenant{user{testenv.NewUser(t), t}, store}
	store.Admit(u.User)
	return u
}

// rclone looks at the store without aloft.
func (u tenant) rclone(args ...string) string {
	u.t.Helper()
	result := testenv.Capture(u.t, u.store.Command(args...))
	if result.Code != 0 {
		u.t.Fatalf("rclone %q: %s", args, result.Output())
	}
	return result.Stdout
}

func (u tenant) put(object, text string) {
	u.t.Helper()
	u.rclone("copyto", u.Write(filepath.Join(u.t.TempDir(), "object"), text), "store:"+object)
}

func (u tenant) exists(bucket string) bool {
	return strings.Contains("\n"+u.rclone("lsf", "store:"), "\n"+bucket+"/")
}

// TestS3 shares one MinIO, which is slow to start.
func TestS3(t *testing.T) {
	t.Parallel()
	minio := stores.MinIO(t, labHost(t))
	for name, test := range map[string]func(tenant){
		"a bucket from start to end":              func(u tenant) { bucketFromStartToEnd(u, "s3", "s3://") },
		"mistakes cost no cluster":                mistakesCostNoCluster,
		"only its own buckets are deleted":        onlyOwnBucketsAreDeleted,
		"other vendors' files are read":           vendorsFilesAreRead,
		"cached writes arrive however a job ends": cachedWritesArrive,
		"a store goes away mid-upload":            storeGoesAway,
		"down waits for cached writes":            downWaitsForCachedWrites,
		"size and time prove nothing":             lookalikesAreCopied,
		"objects may have no checksum":            objectsWithoutChecksumsAreCopied,
		"a disk is full":                          diskIsFull,
		"mounts come back":                        mountsComeBack,
		"a checkpoint outlives its pod":           checkpointOutlivesPod,
		"pods go by their own identity":           podsUseOwnIdentity,
		"hosts and their containers mount":        hostsMount,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newTenant(t, minio))
		})
	}
}

func TestAzure(t *testing.T) {
	t.Parallel()
	u := newTenant(t, stores.Azurite(t, labHost(t)))
	bucketFromStartToEnd(u, "azure", "https://testaccount.blob.core.windows.net/")
	u.has(u.fails(u.launch("c", "file_mounts: {~/d: 'https://testaccount.blob.core.windows.net/absent'}")...),
		"absent: the bucket does not exist")
	u.Vars["AZURE_STORAGE_CONNECTION_STRING"] = strings.Replace(u.Vars["AZURE_STORAGE_CONNECTION_STRING"], "Key=dGVz", "Key=AAAA", 1)
	u.has(u.fails(u.launch("c", "file_mounts: {~/d: {name: fresh}}")...), "access was denied")
}

func TestGCS(t *testing.T) {
	t.Parallel()
	u := newTenant(t, stores.GCS(t, labHost(t)))
	account, _ := serviceAccount(t)
	u.Write("~/.config/gcloud/application_default_credentials.json", "\ufeff"+account)
	bucketFromStartToEnd(u, "gcs", "gs://")
	u.has(u.fails(u.launch("c", "file_mounts: {~/d: gs://absent}")...), "gs://absent: the bucket does not exist")
}

// serviceAccount returns a key file whose token server is the test's, and the one token that that hands out.
func serviceAccount(t *testing.T) (file, token string) {
	key, _ := rsa.GenerateKey(rand.Reader, 2048)
	encoded, _ := x509.MarshalPKCS8PrivateKey(key)
	token = rand.Text()
	text, _ := json.MarshalIndent(map[string]string{
		"type": "service_account", "project_id": "lab", "client_email": "robot@lab.test",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded})),
		"token_uri": serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !isSignedBy(r.FormValue("assertion"), &key.PublicKey) {
				http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer", "expires_in": 3600}`, token)
		})),
	}, "", "  ")
	return string(text), token
}

func bucketFromStartToEnd(u tenant, store, root string) {
	u.Write("data/a.txt", "alpha\n")
	u.Write("data/deep/#b c.txt", "beta\n")
	u.Write("data/left-out.tmp", "")
	u.Write("data/.skyignore", "*.tmp\n")
	u.Write("extra.txt", "extra\n")
	task := fmt.Sprintf(`
num_nodes: 2
file_mounts:
  ~/data: {name: whole-life, source: data, store: %s, mode: COPY}
  ~/one.txt: %swhole-life/a.txt
  ~/live: {name: whole-life, store: %[1]s, source: [extra.txt]}
  ~/cached: {source: '%[2]swhole-life', mode: MOUNT_CACHED}
  ~/sealed: {source: '%[2]swhole-life', config: {mount: {read_only: true}}}
run: |
  cd; rank=$SKYPILOT_NODE_RANK
  echo "rank $rank reads" $(cat data/a.txt one.txt "live/deep/#b c.txt" cached/extra.txt) $(ls -A sealed/ | grep -c -e aloft -e tmp)
  echo direct >live/direct-$rank; mkdir -p cached/out; echo cached >cached/out/$rank
  touch sealed/nope`, store, root)
	u.has(u.fails(u.launch("c", task)...), `Made the bucket \S+whole-life`,
		"Uploaded 3 new", "rank . reads alpha alpha beta extra 0", "Read-only file system")

	u.Write("data/a.txt", "ALPHA!\n")
	u.has(u.Must(u.launch("c", task+" || true")...), "Uploaded 1 new.*Uploaded 0 new", "rank 0 reads ALPHA! ALPHA! beta extra 0",
		"rank 1 reads ALPHA! ALPHA! beta")
	u.has(u.Must("storage", "ls"), `whole-life .* `+strings.ToUpper(store)+` .* READY +c`)
	u.has(u.fails("storage", "delete", "-y", "whole-life"), "in use by c")
	u.Must("down", "-y", "c")
	u.has(u.rclone("cat", "store:whole-life", "--include", "{direct-*,out/*}"), `\A(direct\n|cached\n){4}\z`)
	u.Must("storage", "delete", "-y", "whole-*")
	if u.exists("whole-life") {
		u.t.Error("the bucket is still there")
	}
	u.has(u.Must("storage", "ls"), "No existing storage")
}

func mistakesCostNoCluster(u tenant) {
	u.put("private/file", "x")
	const private = "file_mounts: {~/d: s3://private}\n"
	for task, want := range map[string]string{
		"file_mounts: {~/d: s3://absent}":                "s3://absent: the bucket does not exist; check its name",
		"file_mounts: {~/d: {name: absent, mode: COPY}}": "s3://absent does not exist, so there is nothing to read",
		"file_mounts: {~/d: {name: Not/Valid}}":          "cannot name a bucket",
		"file_mounts: {~/d: oci://datasets}":             "cannot honour the store oci",
		"file_mounts: {~/d: r2://private}":               "set R2_ENDPOINT_URL",

		private + "envs: {AWS_ENDPOINT_URL: 'http://127.0.0.1:1'}": "its store cannot be reached .*connection refused",

		private + "secrets: {AWS_ACCESS_KEY_ID: test-key, AWS_SECRET_ACCESS_KEY: wrong}": `access was denied \(SignatureDoesNotMatch`,
	} {
		u.has(u.fails(u.launch("c", task)...), want)
	}
	delete(u.Vars, "AWS_ACCESS_KEY_ID")
	u.has(u.fails(u.launch("c", "file_mounts: {~/d: s3://private}")...),
		"not public, and no key for it was found; put a key in .*/.aws/credentials")
	u.has(u.Must("status"), "No existing clusters")

	u.Write("~/.aws/credentials", "\ufeff[default]\r\naws_access_key_id = "+stores.KeyID+"\r\naws_secret_access_key = "+stores.Secret+"\r\n")
	u.has(u.fails(u.launch("c", "file_mounts: {~/d: s3://private/flie}")...), "there is nothing at s3://private/flie")
}

func onlyOwnBucketsAreDeleted(u tenant) {
	u.put("theirs/file", "x")
	task := "file_mounts: {~/a: {name: theirs, persistent: false}, ~/b: {name: fleeting, persistent: false}, ~/c: {name: replaced}}"
	u.has(u.Run(u.launch("one", task)...).Output(), "did not make s3://theirs for you, so it will not delete it")
	u.Must(u.launch("two", "{file_mounts: {~/b: {source: s3://fleeting}}, run: mkdir ~/b/empty && date >~/b/file}")...)
	u.Must("down", "-y", "one")
	if !u.exists("fleeting") {
		u.t.Error("a bucket was deleted under a cluster that has it")
	}
	u.Must("down", "-y", "two")
	if u.exists("fleeting") {
		u.t.Error("a bucket that is not persistent has outlived its clusters")
	}

	u.rclone("purge", "store:replaced")
	u.put("replaced/file", "y")
	u.has(u.Run("storage", "delete", "-ay").Output(), "s3://replaced lacks the .aloft-bucket")
	u.has(u.rclone("cat", "store:theirs")+u.rclone("cat", "store:replaced"), `\Axy\z`)
}

func vendorsFilesAreRead(u tenant) {
	u.put("vendors/file", "there")
	u.Vars["AWS_SECRET_ACCESS_KEY"] = "a-key-for-another-store"
	profile := func(name string) string {
		return fmt.Sprintf("[%s]\naws_access_key_id=%s\naws_secret_access_key=%s\n", name, stores.KeyID, stores.Secret)
	}
	u.Write("~/.cloudflare/r2.credentials", profile("r2"))
	u.Write("~/.aws/credentials", profile("nebius"))
	u.Write("~/.aws/config", "[profile nebius]\nendpoint_url = "+u.store.URL)
	u.Write("~/.coreweave/cw.credentials", profile("cw"))
	u.Write("~/.coreweave/cw.config", "[profile cw]\nendpoint_url = "+u.store.URL)
	u.Write("~/.ibm/credentials.yaml", fmt.Sprintf("iam_api_key: other\naccess_key_id: %s\nsecret_access_key: '%s'\n",
		stores.KeyID, stores.Secret))
	u.Vars["R2_ENDPOINT_URL"], u.Vars["IBM_ENDPOINT_URL"] = u.store.URL, u.store.URL
	u.has(u.Must(u.launch("c", `
file_mounts: {~/r2: {source: r2://vendors}, ~/nebius: nebius://vendors, ~/cw: cw://vendors, ~/ibm: cos://us-south/vendors}
run: echo $(cat ~/{r2,nebius,cw,ibm}/file) "keys in env $(env | grep -c test-secret)"`)...), `\) (there){4} keys in env 0`)

	// The one mount keeps its own key, in two files that only the user can read.
	holders := testenv.Capture(u.t,
		u.Program("sh", "-c", "grep -rl -e "+stores.Secret+" -e a-key-for ~/.aloft | xargs stat -c '%a %n'")).Stdout
	u.has(holders, `\A(600 \S+/mounts/\w+/(mount.json|rclone.conf)\n){2}\z`)
	if arguments, _ := os.ReadFile("/proc/" + u.rclonePID() + "/cmdline"); len(arguments) == 0 ||
		strings.Contains(string(arguments), stores.Secret) {
		u.t.Errorf("rclone's arguments are %q", arguments)
	}
}

func isSignedBy(token string, key *rsa.PublicKey) bool {
	dot := max(strings.LastIndexByte(token, '.'), 0)
	signature, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(token[dot:], "."))
	digest := sha256.Sum256([]byte(token[:dot]))
	return rsa.VerifyPKCS1v15(key, crypto.SHA256, digest[:], signature) == nil
}
