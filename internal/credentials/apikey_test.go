package credentials

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
)

func TestAPIKeySources(t *testing.T) {
	ring := APIKeySources{SecretVar: "KEY", ScopeVar: "PROJECT", Advice: "get one", Files: []APIKeyFile{{"~/key", BareAPIKey}}}
	for content, want := range map[string]string{
		"hunter2":                  "{hunter2 } <nil>",
		"\ufeffhunter2\r\n":        "{hunter2 } <nil>",
		"\xff\xfeh\x00i\x00\n\x00": "{hi } <nil>",
		"\n":                       "{ } ~/key holds no API key that can be read; get one",
		"key = hunter2":            "{ } the API key in ~/key has spaces, line breaks or other stray characters; get one",
	} {
		vars := environ.Vars{"HOME": t.TempDir()}
		if _, err := ring.Read(vars); ring.Exists(vars) || err == nil || !strings.HasPrefix(err.Error(), "there is no API key") {
			t.Fatalf("with no key: %v", err)
		}
		if err := os.WriteFile(vars.ExpandHome("~/key"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintln(ring.Read(vars)); got != want+"\n" || !ring.Exists(vars) {
			t.Errorf("%q: got %s", content, got)
		}
		if key, err := ring.Read(vars.With(map[string]string{"KEY": "other", "PROJECT": "p"})); key != (APIKey{"other", "p"}) {
			t.Errorf("the variables do not win: %v, %v", key, err)
		}
	}
}
