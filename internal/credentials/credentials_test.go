package credentials

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/aloft-run/aloft/internal/base/environ"
)

func home(t *testing.T, files map[string]string) environ.Vars {
	vars := environ.Vars{"HOME": t.TempDir()}
	for name, text := range files {
		path := filepath.Join(vars.Home(), name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return vars
}

func TestBucketsAndMachinesGetTheSameAWSKey(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "") // the SDK reads the process's own too
	t.Setenv("AWS_PROFILE", "")
	user := home(t, map[string]string{
		".aws/credentials": "\ufeff[default]\naws_access_key_id=usual\naws_secret_access_key=s\n" +
			"[work]\naws_access_key_id=work\naws_secret_access_key=s\n",
	})
	for want, vars := range map[string]environ.Vars{
		"usual":    nil,
		"work":     {"AWS_PROFILE": "work"},
		"pasted":   {"AWS_PROFILE": "work", "AWS_ACCESS_KEY_ID": "pasted\n", "AWS_SECRET_ACCESS_KEY": "s"},
		"set both": {"AWS_ACCESS_KEY_ID": "half"},
	} {
		s := Sources{Own: user.With(vars)}
		key, keyErr := s.Key(t.Context(), s.AWS(), "S3")
		loaded, err := s.SDKConfig(t.Context(), s.AWS(), config.WithEC2IMDSClientEnableState(imds.ClientDisabled))
		if keyErr != nil || err != nil {
			if keyErr == nil || err == nil || !strings.Contains(keyErr.Error(), want) || !strings.Contains(err.Error(), want) {
				t.Errorf("with %v, got %v and %v; want %q", vars, keyErr, err, want)
			}
		} else if found, err := loaded.Credentials.Retrieve(t.Context()); key.ID != want || found.AccessKeyID != want {
			t.Errorf("with %v, got %q and %q (%v); want %q", vars, key.ID, found.AccessKeyID, err, want)
		}
	}
}

func TestTheGoogleProjectIsThatOfTheActiveConfiguration(t *testing.T) {
	user := home(t, map[string]string{
		".config/gcloud/active_config":               "lab\n",
		".config/gcloud/configurations/config_lab":   "[billing]\r\nproject = wrong\r\n[core]\r\nproject = example.com:lab\r\n",
		".config/gcloud/configurations/config_other": "[core]\nproject=other\n",
		".config/gcloud/configurations/config_none":  "[core]\naccount = a\n[billing]\nproject = wrong\n",
	})
	for want, vars := range map[string]environ.Vars{
		"example.com:lab": nil,
		"other":           {"CLOUDSDK_ACTIVE_CONFIG_NAME": "other"},
		"":                {"CLOUDSDK_ACTIVE_CONFIG_NAME": "none"},
		"named":           {"GOOGLE_CLOUD_PROJECT": "named"},
	} {
		if found, err := (Sources{Own: user.With(vars)}).Google(""); found.Project != want || err != nil {
			t.Errorf("with %v, got %q and %v; want %q", vars, found.Project, err, want)
		}
	}
}
