// Package bucket is the client's side of buckets: where each is, with what key, and filling it.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

// Access is a bucket, with the credentials that were found for it.
type Access struct {
	Remote rclone.Remote
	Store  string
	// Cloud names the cloud whose machines can open the bucket with their own identity, if there is such a cloud.
	Cloud string
	// Given means that the credentials came with the task. Temporary means that they will stop working.
	Given, Temporary bool
	// Advice says how to supply credentials.
	Advice string
	// Repository is set for one on the Hugging Face Hub, whose Remote is of use only from Resolve.
	Repository *Repository
}

// HasKey reports whether any credentials were found.
func (a Access) HasKey() bool { return len(a.Remote.Secrets) > 0 }

// Endpoint is the store's address, or "" for its vendor's usual one.
func (a Access) Endpoint() string { return a.Remote.Settings["endpoint"] }

// Placed is the remote by which to make the bucket beside machines in a region of a cloud.
// Only the cloud's own store has that region, so any other decides as it usually does.
func (a Access) Placed(cloud, region string) rclone.Remote {
	switch {
	case cloud != a.Cloud || region == "" || a.Endpoint() != "":
	case a.Store == "gcs":
		return a.Remote.With("location", region)
	case a.Store == "s3" && region == "us-east-1": // S3 refuses to be told its first region
		return a.Remote.With("region", region).With("location_constraint", "")
	case a.Store == "s3" && !credentials.IsOptionalAWSRegion(region):
		// S3 leads a later call from the user's own region to any other but those that must be enabled.
		return a.Remote.With("region", region).With("location_constraint", region)
	}
	return a.Remote
}

// Finder finds the endpoints and credentials of buckets.
type Finder struct {
	credentials.Sources
	Config *config.Config
}

// location is a bucket's URI in parts. Qualifier is IBM's region, or Azure's account.
type location struct{ store, qualifier, path string }

var validName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]$`)

// Find returns the endpoint and credentials of a bucket that is given by its URI, or by a name and a store.
func (f Finder) Find(ctx context.Context, b *task.Bucket) (a Access, err error) {
	at := location{store: b.Store, path: b.Name}
	switch _, rest, _ := strings.Cut(b.URI, "://"); {
	case b.URI == "" && b.Store == "hf":
		if at.path = "buckets/" + b.Name; strings.Count(b.Name, "/") != 1 || !hubBucket.MatchString(at.path) {
			return a, fmt.Errorf("%q cannot name a bucket on Hugging Face; write OWNER/NAME", b.Name)
		}
	case b.URI == "" && b.Store != "volume" && !validName.MatchString(b.Name):
		return a, fmt.Errorf("%q cannot name a bucket; use at least 3 lower-case letters, digits and -", b.Name)
	case b.URI == "":
	case b.Store == "azure", b.Store == "ibm":
		at.qualifier, at.path, _ = strings.Cut(rest, "/")
		at.qualifier, _, _ = strings.Cut(at.qualifier, ".")
	default:
		at.path = rest
	}
	if b.Store == "azure" && strings.Contains(at.path, "?") {
		return a, errors.New("the container's URL has a query; give its signature as the secret AZURE_STORAGE_SAS_TOKEN instead")
	} else if slices.Contains(strings.Split(at.path, "/"), "..") {
		return a, fmt.Errorf("%s has .. in it; name the path in full", b.URI)
	}
	if a, err = f.open(ctx, at); err != nil {
		return a, err
	}
	endpoint, err := url.Parse(a.Endpoint())
	isPlainURL := err == nil && (endpoint.Scheme == "http" || endpoint.Scheme == "https") && endpoint.Host != "" && endpoint.User == nil
	if a.Endpoint() != "" && !isPlainURL {
		return a, fmt.Errorf("the endpoint for %s must read like https://HOST, with no login in it", a.Remote.URI)
	}
	if !f.Config.Cloud(a.Cloud).May("storage") {
		return a, fmt.Errorf("%s.capabilities does not include storage", a.Cloud)
	}
	a.Store = at.store
	return a, nil
}

func (f Finder) open(ctx context.Context, at location) (Access, error) {
	switch at.store {
	case "gcs":
		return f.google(at)
	case "hf":
		return f.huggingFace(ctx, at)
	case "azure":
		return f.azure(ctx, at)
	}
	if vendor, ok := f.s3Vendors(at)[at.store]; ok {
		return f.s3(ctx, vendor, at)
	}
	return Access{}, fmt.Errorf("this version of aloft cannot honour the store %s; one that speaks S3 works as s3:// with AWS_ENDPOINT_URL",
		at.store)
}

// OwnStore returns a cloud's own store, or "".
func OwnStore(cloud string) string {
	return map[string]string{"aws": "s3", "gcp": "gcs", "azure": "azure", "ibm": "ibm", "nebius": "nebius"}[cloud]
}

// DefaultStore picks the store for a bucket that names none: the task's cloud, or else the first store with a key.
func (f Finder) DefaultStore(ctx context.Context, name, cloud string) string {
	if store := OwnStore(cloud); store != "" {
		return store
	}
	for _, store := range []string{"s3", "gcs", "azure", "r2", "coreweave", "nebius", "vastdata", "ibm"} {
		if a, err := f.Find(ctx, &task.Bucket{Name: name, Store: store}); err == nil && a.HasKey() {
			return store
		}
	}
	return "s3" // whose own error says what is missing
}
