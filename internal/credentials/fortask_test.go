package credentials

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/event"
)

func userWith(t *testing.T, files map[string]string) Sources {
	home := t.TempDir()
	for name, text := range files {
		path := filepath.Join(home, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return Sources{Own: environ.Vars{"HOME": home}}
}

func TestATaskGetsTheLoginOfAz(t *testing.T) {
	user := userWith(t, map[string]string{
		".azure/azureProfile.json":     "\ufeff" + `{"subscriptions": []}`,
		".azure/msal_token_cache.json": `{"AccessToken": {"a": "large"}, "RefreshToken": {"r": "kept"}}`,
	})
	b, err := user.ForTask(t.Context(), "azure", nil)
	if err != nil || b.Files["azure/"+azureTokens] != `{"RefreshToken":{"r":"kept"}}` ||
		b.Files["azure/"+azureProfile] != `{"subscriptions": []}` {
		t.Errorf("got %+v and %v", b, err)
	}
	if _, err := userWith(t, nil).ForTask(t.Context(), "azure", nil); err == nil || !strings.Contains(err.Error(), "az login") {
		t.Errorf("with no login, got %v", err)
	}
}

func TestATaskGetsOnlyTheCurrentContext(t *testing.T) {
	if _, err := exec.LookPath("kubectl"); err != nil {
		t.Skip("this test needs kubectl")
	}
	user := userWith(t, map[string]string{".kube/config": `
current-context: a
contexts: [{name: a, context: {cluster: c, user: a}}, {name: b, context: {cluster: c, user: b}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
users:
- {name: a, user: {token: wanted, exec: {apiVersion: client.authentication.k8s.io/v1, command: plugin, interactiveMode: Never}}}
- {name: b, user: {token: unwanted}}`})
	var said string
	b, err := user.ForTask(t.Context(), "kubernetes", func(e event.Event) { said += e.Text })
	if sent := b.Files[b.Paths["KUBECONFIG"]]; err != nil || !strings.Contains(sent, `"wanted"`) || strings.Contains(sent, "unwanted") {
		t.Errorf("got %s and %v", sent, err)
	}
	if !strings.Contains(said, "running plugin") {
		t.Errorf("the user was told %q", said)
	}
}
