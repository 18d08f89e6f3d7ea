package credentials

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/aloft-run/aloft/internal/environ"
)

// signInTimeout bounds the exchange of a login for a key.
const signInTimeout = time.Minute

// Key is a key in the style of AWS, and where it is for. ID is empty if none was found.
type Key struct {
	ID, Secret, Token string
	Region, Endpoint  string
	// Given means that it came with the task. Temporary means that it will stop working.
	Given, Temporary bool
}

// Keyring is where one vendor's keys are kept.
type Keyring struct {
	// Prefix starts the names of its variables, as in AWS_ACCESS_KEY_ID.
	Prefix string
	// Profile is its section in the two files.
	Profile, CredentialsFile, ConfigFile string
}

// AWS is Amazon's own keyring.
func (s Sources) AWS() Keyring {
	return Keyring{
		Prefix: "AWS", Profile: cmp.Or(s.Own["AWS_PROFILE"], "default"),
		CredentialsFile: s.path("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"), ConfigFile: s.path("AWS_CONFIG_FILE", "~/.aws/config"),
	}
}

// Key looks in the variables, and then in the profile. Service ends the name of the variable for its own endpoint.
func (s Sources) Key(ctx context.Context, ring Keyring, service string) (key Key, err error) {
	name := func(rest string) string { return ring.Prefix + "_" + rest }
	for i, vars := range []environ.Vars{s.Given, s.Own} {
		get := func(rest string) string { return strings.TrimSpace(vars[name(rest)]) }
		if key.ID == "" && get("ACCESS_KEY_ID") != "" {
			key = Key{ID: get("ACCESS_KEY_ID"), Secret: get("SECRET_ACCESS_KEY"), Token: get("SESSION_TOKEN"), Given: i == 0}
		}
	}
	if key.ID != "" && key.Secret == "" {
		return key, fmt.Errorf("%s is set without %s; set both", name("ACCESS_KEY_ID"), name("SECRET_ACCESS_KEY"))
	}
	key.Region, key.Endpoint = s.Get(name("REGION"), name("DEFAULT_REGION")), s.Get(name("ENDPOINT_URL_"+service), name("ENDPOINT_URL"))
	if s.Own != nil {
		if err := s.completeFromProfile(ctx, ring, &key); err != nil {
			return key, fmt.Errorf("reading the profile %s in %s: %w", ring.Profile, ring.CredentialsFile, err)
		}
	}
	key.Temporary = key.Token != ""
	return key, nil
}

func (s Sources) completeFromProfile(ctx context.Context, ring Keyring, key *Key) error {
	ctx, cancel := context.WithTimeout(ctx, signInTimeout)
	defer cancel()
	keys, forget := withoutBOM(s.path("", ring.CredentialsFile))
	defer forget()
	settings, forget := withoutBOM(s.path("", ring.ConfigFile))
	defer forget()
	profile, err := config.LoadSharedConfigProfile(ctx, ring.Profile, func(o *config.LoadSharedConfigOptions) { o.CredentialsFiles, o.ConfigFiles = keys, settings })
	if _, absent := errors.AsType[config.SharedConfigProfileNotExistError](err); absent && (key.ID != "" || ring.Profile != s.Own["AWS_PROFILE"]) {
		return nil
	} else if err != nil {
		return err
	}
	key.Region, key.Endpoint = cmp.Or(key.Region, profile.Region), cmp.Or(key.Endpoint, profile.BaseEndpoint)
	if key.ID != "" {
		return nil
	}
	found := profile.Credentials
	if profile.RoleARN+profile.SSOAccountID+profile.CredentialProcess+profile.LoginSession != "" {
		loaded, err := config.LoadDefaultConfig(ctx, config.WithSharedConfigProfile(ring.Profile), config.WithSharedCredentialsFiles(keys),
			config.WithSharedConfigFiles(settings), config.WithDefaultRegion("us-east-1"), config.WithEC2IMDSClientEnableState(imds.ClientDisabled))
		if err == nil {
			found, err = loaded.Credentials.Retrieve(ctx)
		}
		if err != nil {
			return fmt.Errorf("%w; log in again, as with `aws sso login`", err)
		}
	}
	key.ID, key.Secret, key.Token = found.AccessKeyID, found.SecretAccessKey, found.SessionToken
	return nil
}

// withoutBOM lists a file for the SDK, which would miss its first section behind a byte order mark.
func withoutBOM(path string) (paths []string, forget func()) {
	text, _ := os.ReadFile(path)
	if text, marked := bytes.CutPrefix(text, []byte("\ufeff")); marked {
		if clean, err := os.CreateTemp("", "aloft-profile-"); err == nil {
			_, _ = clean.Write(text)
			return []string{clean.Name()}, func() { _, _ = clean.Close(), os.Remove(clean.Name()) }
		}
	}
	return []string{path}, func() {}
}
