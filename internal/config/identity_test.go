package config

import "testing"

func TestWhoseCredentialsAreWithheld(t *testing.T) {
	for _, c := range []struct {
		aws, kubernetes, cloud, provider string
		want                             bool
	}{
		{"", "", "aws", "aws", false},
		{LocalCredentials, "", "aws", "aws", false},
		{ServiceAccount, "", "aws", "aws", true},
		{"a-role", "", "aws", "aws", true},
		{ServiceAccount, "", "aws", "gcp", false},
		{ServiceAccount, "", "", "aws", false},
		{NoUpload, "", "aws", "ssh", true},
		{"", ServiceAccount, "aws", "kubernetes", false},
		{"", "trainer", "gcp", "kubernetes", true},
		{"", "trainer", "", "kubernetes", false},
		{"", "trainer", "aws", "ssh", false},
		{"", NoUpload, "", "kubernetes", true},
	} {
		settings := Config{Clouds: map[string]Cloud{"aws": {RemoteIdentity: ByCluster{{"*", c.aws}}}}}
		settings.Kubernetes.General.RemoteIdentity = c.kubernetes
		if got := settings.Withholds(c.cloud, c.provider, "", "c"); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
