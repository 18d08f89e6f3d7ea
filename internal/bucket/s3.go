package bucket

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

// s3Vendor is what differs among the stores that speak S3.
type s3Vendor struct {
	// root is the prefix of the vendor's URIs, and dialect is rclone's name for the vendor.
	root, dialect string
	keyring       credentials.Keyring
	// endpoint is the vendor's default endpoint, if it has one.
	endpoint string
	// byHost means that a bucket is addressed only as a host name.
	byHost bool
}

func (f Finder) s3Vendors(at location) map[string]s3Vendor {
	aws := f.AWS()
	ring := func(prefix, profile, files string) credentials.Keyring {
		return credentials.Keyring{Prefix: prefix, Profile: profile, CredentialsFile: files + ".credentials", ConfigFile: files + ".config"}
	}
	r2 := s3Vendor{root: "r2://", dialect: "Cloudflare", keyring: ring("R2", "r2", "~/.cloudflare/r2")}
	if account := cmp.Or(f.Get("R2_ACCOUNT_ID"), f.Read("~/.cloudflare/accountid")); account != "" {
		r2.endpoint = "https://" + account + ".r2.cloudflarestorage.com"
	}
	region := cmp.Or(at.qualifier, "us-east")
	return map[string]s3Vendor{
		"s3": {root: "s3://", dialect: "AWS", keyring: aws},
		"r2": r2,
		"coreweave": {
			root: "cw://", dialect: "Other", keyring: ring("COREWEAVE", "cw", "~/.coreweave/cw"), endpoint: "https://cwobject.com", byHost: true,
		},
		"nebius": {
			root: "nebius://", dialect: "Other",
			keyring: credentials.Keyring{Prefix: "NEBIUS", Profile: "nebius", CredentialsFile: aws.CredentialsFile, ConfigFile: aws.ConfigFile},
		},
		"vastdata": {root: "vastdata://", dialect: "Other", keyring: ring("VASTDATA", "vastdata", "~/.vastdata/vastdata")},
		"ibm": {
			root: "cos://" + region + "/", dialect: "IBMCOS",
			keyring:  credentials.Keyring{Prefix: "IBM", Profile: "ibm", CredentialsFile: "~/.ibm/credentials.yaml"},
			endpoint: "https://s3." + region + ".cloud-object-storage.appdomain.cloud",
		},
	}
}

func (f Finder) s3(ctx context.Context, vendor s3Vendor, at location) (Access, error) {
	ring := vendor.keyring
	key, err := f.Key(ctx, ring, "S3")
	if err != nil {
		return Access{}, err
	}
	a := Access{
		Remote: rclone.Remote{URI: vendor.root + at.path, Path: at.path}, Given: key.Given, Temporary: key.Temporary,
		Advice: fmt.Sprintf("give the task the secrets %s_ACCESS_KEY_ID and %[1]s_SECRET_ACCESS_KEY", ring.Prefix),
	}
	if f.Own != nil {
		a.Advice = fmt.Sprintf("put a key in %s, or %s", ring.CredentialsFile, a.Advice)
	}
	if key.ID == "" && at.store == "ibm" {
		text := f.Read(ring.CredentialsFile)
		key.ID, key.Secret = credentials.Field(text, "access_key_id"), credentials.Field(text, "secret_access_key")
	}
	if key.ID != "" {
		a.Remote.Secrets = map[string]string{"access_key_id": key.ID, "secret_access_key": key.Secret, "session_token": key.Token}
	}

	settings := map[string]string{"type": "s3", "provider": vendor.dialect, "region": cmp.Or(key.Region, "us-east-1"),
		"endpoint": cmp.Or(key.Endpoint, vendor.endpoint)}
	switch isAmazons := at.store == "s3"; {
	case isAmazons && key.Endpoint != "":
		settings["provider"], settings["list_version"] = "Other", "2"
	case isAmazons && settings["region"] != "us-east-1":
		settings["location_constraint"] = key.Region
	case !isAmazons && settings["endpoint"] == "":
		return a, fmt.Errorf("the address of %s is not known; set %s_ENDPOINT_URL, or endpoint_url in the profile %s of %s",
			a.Remote.URI, ring.Prefix, ring.Profile, ring.ConfigFile)
	case at.store == "r2":
		settings["region"] = "auto"
	case vendor.byHost:
		settings["force_path_style"], settings["location_constraint"] = "false", key.Region
	}
	a.Remote.Settings = settings
	if at.store == "s3" {
		a.Cloud = "aws"
	}
	return a, nil
}
