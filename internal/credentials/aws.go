package credentials

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	sdkcredentials "github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/aloft-run/aloft/internal/base/environ"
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

// usualRegions are those that opened before March 2019. An account must opt in to each later one.
var usualRegions = regexp.MustCompile(`^(us-(east|west)-[12]|eu-west-[123]|ap-northeast-[123]|ap-southeast-[12]|` +
	`(ca-central|eu-central|eu-north|ap-south|sa-east)-1)$`)

// IsOptionalAWSRegion reports whether a key works in a region only if its account has enabled the region.
func IsOptionalAWSRegion(region string) bool { return !usualRegions.MatchString(region) }

// keyInVars returns the zero value if no source has a key.
func (s Sources) keyInVars(ring Keyring) (Key, error) {
	for i, vars := range []environ.Vars{s.Given, s.Own} {
		get := func(rest string) string { return strings.TrimSpace(vars[ring.Prefix+"_"+rest]) }
		switch key := (Key{ID: get("ACCESS_KEY_ID"), Secret: get("SECRET_ACCESS_KEY"), Token: get("SESSION_TOKEN"), Given: i == 0}); {
		case key.ID == "":
		case key.Secret == "":
			return Key{}, fmt.Errorf("%s_ACCESS_KEY_ID is set without %[1]s_SECRET_ACCESS_KEY; set both", ring.Prefix)
		default:
			return key, nil
		}
	}
	return Key{}, nil
}

// Key looks in the variables, and then in the profile. Service ends the name of the variable for its own endpoint.
// It finds only a key that can be sent to another machine, and so never this one's role.
func (s Sources) Key(ctx context.Context, ring Keyring, service string) (Key, error) {
	key, err := s.keyInVars(ring)
	if err != nil {
		return key, err
	}
	name := func(rest string) string { return ring.Prefix + "_" + rest }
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
	keys, settings, forget := s.files(ring)
	defer forget()
	profile, err := config.LoadSharedConfigProfile(ctx, ring.Profile, func(o *config.LoadSharedConfigOptions) {
		o.CredentialsFiles, o.ConfigFiles = keys, settings
	})
	if _, absent := errors.AsType[config.SharedConfigProfileNotExistError](err); absent &&
		(key.ID != "" || ring.Profile != s.Own["AWS_PROFILE"]) {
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
		loaded, err := s.SDKConfig(ctx, ring, config.WithSharedConfigProfile(ring.Profile),
			config.WithEC2IMDSClientEnableState(imds.ClientDisabled))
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

// SDKConfig follows the SDK's own chain, with these sources' variables and files in place of the process's.
func (s Sources) SDKConfig(ctx context.Context, ring Keyring, more ...func(*config.LoadOptions) error) (aws.Config, error) {
	key, err := s.keyInVars(ring)
	if err != nil {
		return aws.Config{}, err
	}
	keys, settings, forget := s.files(ring)
	defer forget()
	options := []func(*config.LoadOptions) error{
		config.WithSharedCredentialsFiles(keys), config.WithSharedConfigFiles(settings), config.WithDefaultRegion("us-east-1"),
		config.WithSharedConfigProfile(s.Own["AWS_PROFILE"]), // one that is named must exist, even the default
	}
	if key.ID != "" {
		options = append(options, config.WithCredentialsProvider(sdkcredentials.NewStaticCredentialsProvider(key.ID, key.Secret, key.Token)))
	}
	return config.LoadDefaultConfig(ctx, append(options, more...)...)
}

// files lists a keyring's two files for the SDK, until forget is called.
func (s Sources) files(ring Keyring) (keys, settings []string, forget func()) {
	keys, forgetKeys := withoutBOM(s.path("", ring.CredentialsFile))
	settings, forgetSettings := withoutBOM(s.path("", ring.ConfigFile))
	return keys, settings, func() { forgetKeys(); forgetSettings() }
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
