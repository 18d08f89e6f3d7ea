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

func TestANewBucketIsPlacedOnlyByItsOwnCloud(t *testing.T) {
	for _, c := range []struct{ store, endpoint, cloud, region, want string }{
		{"s3", "", "aws", "eu-west-1", "eu-west-1 eu-west-1"},
		{"s3", "", "aws", "us-east-1", "us-east-1"},
		{"s3", "", "aws", "ap-southeast-3", "us-west-2 us-west-2"},
		{"s3", "", "gcp", "us-central1", "us-west-2 us-west-2"},
		{"s3", "http://store.test", "aws", "eu-west-1", "us-west-2"},
		{"gcs", "", "gcp", "us-central1", "us-central1"},
		{"gcs", "", "kubernetes", "my-context", ""},
	} {
		a, err := find(t, environ.Vars{"AWS_REGION": "us-west-2", "AWS_ENDPOINT_URL": c.endpoint}, c.store, "x://data")
		settings := a.Placed(c.cloud, c.region).Settings
		got := strings.TrimSpace(settings["region"] + " " + settings["location_constraint"] + settings["location"])
		if err != nil || got != c.want {
			t.Errorf("%+v is made in %q: %v", c, got, err)
		}
	}
}
