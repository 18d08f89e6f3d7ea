package config_test

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/aloft-run/aloft/internal/config"
)

func TestWhoseCredentialsAreWithheld(t *testing.T) {
	for _, c := range []struct {
		aws, kubernetes, cloud, provider string
		want                             bool
	}{
		{"", "", "aws", "aws", false},
		{config.LocalCredentials, "", "aws", "aws", false},
		{config.ServiceAccount, "", "aws", "aws", true},
		{"a-role", "", "aws", "aws", true},
		{config.ServiceAccount, "", "aws", "gcp", false},
		{config.ServiceAccount, "", "", "aws", false},
		{config.NoUpload, "", "aws", "ssh", true},
		{"", config.ServiceAccount, "aws", "kubernetes", false},
		{"", "trainer", "gcp", "kubernetes", true},
		{"", "trainer", "", "kubernetes", false},
		{"", "trainer", "aws", "ssh", false},
		{"", config.NoUpload, "", "kubernetes", true},
	} {
		settings := serverWith(t, fmt.Sprintf("{aws: {remote_identity: %s}, kubernetes: {remote_identity: %s}}",
			cmp.Or(c.aws, "~"), cmp.Or(c.kubernetes, "~")))
		if got := settings.Withholds(c.cloud, c.provider, "", "c"); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
