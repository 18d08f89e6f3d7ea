package bucket

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/task"
)

func find(t *testing.T, given environ.Vars, store, uri string) (Access, error) {
	return Finder{Sources: credentials.Sources{Given: given}, Config: &config.Config{}}.Find(t.Context(), &task.Bucket{Store: store, URI: uri})
}

func TestAnAzureKeyGoesToItsOwnCloud(t *testing.T) {
	const connection = "AZURE_STORAGE_CONNECTION_STRING"
	for _, c := range []struct{ variable, value, endpoint string }{
		{"AZURE_STORAGE_KEY", "a2V5==\n", ""},
		{connection, "AccountName=lab;AccountKey=a2V5==;EndpointSuffix=core.windows.net", ""},
		{connection, "AccountName=lab;AccountKey=a2V5==;EndpointSuffix=core.cloud.test", "https://lab.blob.core.cloud.test"},
		{connection, "AccountName=lab;AccountKey=a2V5==;EndpointSuffix=core.cloud.test;BlobEndpoint=http://store.test/lab/",
			"http://store.test/lab"},
	} {
		a, err := find(t, environ.Vars{c.variable: c.value}, "azure", "https://lab.blob.core.windows.net/data")
		if key := a.Remote.Secrets["key"]; err != nil || key != "a2V5==" || a.Endpoint() != c.endpoint {
			t.Errorf("%q gave the key %q for %q, want it for %q: %v", c.value, key, a.Endpoint(), c.endpoint, err)
		}
	}
}

func TestAnEndpointMustBeAPlainURL(t *testing.T) {
	for _, endpoint := range []string{"store.test", "httpx://store.test", "https://me:hunter2@store.test"} {
		if _, err := find(t, environ.Vars{"AWS_ENDPOINT_URL": endpoint}, "s3", "s3://data"); err == nil ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v", endpoint, err)
		}
	}
}
