// Package aws rents machines from Amazon EC2.
package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	name  = "aws"
	setup = "run `aws configure` or `aws sso login`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; to use this machine's own role, list aws in allowed_clouds"
)

type cloud struct {
	env provider.Env

	mu     sync.Mutex
	config *aws.Config
	zones  map[string][]types.AvailabilityZone
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	return vm.New(env, &cloud{env: env, zones: map[string][]types.AvailabilityZone{}})
}

func (c *cloud) Facts() vm.Facts {
	metadata := cmp.Or(c.env.Vars["ALOFT_AWS_METADATA_URL"], "http://169.254.169.254")
	return vm.Facts{
		Name: name, Title: "AWS", Setup: setup, Catalog: rules(), Idempotent: true,
		User: cmp.Or(c.env.Config.Cloud(name).SSHUser, "ubuntu"),
		Honours: []task.Setting{
			task.SettingZone, task.SettingSpot, task.SettingDiskTier, task.SettingNetworkTier, task.SettingPorts,
			task.SettingMachineImage, task.SettingLabels, task.SettingLocalDisk,
		},
		ConfigKeys: []string{
			"labels", "remote_identity", "vpc_name", "vpc_names", "subnet_names", "security_group_name", "disk_encrypted", "ssh_user", "post_provision_runcmd",
		},
		LocatorVars: []string{"AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"},
		Notice: &wire.Notice{Says: `"action"`, Call: wire.HTTPCall{
			Method: http.MethodGet, URL: metadata + "/latest/meta-data/spot/instance-action", TokenHeader: "X-aws-ec2-metadata-token",
			TokenFrom: &wire.HTTPCall{Method: http.MethodPut, URL: metadata + "/latest/api/token", Headers: map[string]string{"X-aws-ec2-metadata-token-ttl-seconds": "60"}},
		}},
	}
}

func (c *cloud) file(variable, base string) string {
	return cmp.Or(c.env.Vars.ExpandHome(c.env.Vars[variable]), filepath.Join(c.env.Vars.Home(), ".aws", base))
}

func (c *cloud) Configured() bool {
	for _, variable := range []string{
		"AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
	} {
		if c.env.Vars[variable] != "" {
			return true
		}
	}
	return slices.ContainsFunc([]string{c.file("AWS_CONFIG_FILE", "config"), c.file("AWS_SHARED_CREDENTIALS_FILE", "credentials")}, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.Size() > 0
	})
}

// load follows the SDK's own chain, with the caller's variables in place of the process's.
func (c *cloud) load(ctx context.Context) (aws.Config, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.config != nil {
		return *c.config, nil
	}
	vars := c.env.Vars
	options := []func(*awsconfig.LoadOptions) error{
		awsconfig.WithSharedConfigFiles([]string{c.file("AWS_CONFIG_FILE", "config")}),
		awsconfig.WithSharedCredentialsFiles([]string{c.file("AWS_SHARED_CREDENTIALS_FILE", "credentials")}),
		awsconfig.WithSharedConfigProfile(vars["AWS_PROFILE"]), awsconfig.WithDefaultRegion("us-east-1"),
		awsconfig.WithBaseEndpoint(vars["AWS_ENDPOINT_URL"]), awsconfig.WithRetryer(newRetryer),
		awsconfig.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(time.Minute).WithTransportOptions(func(t *http.Transport) { t.DialContext = c.env.DialContext })),
	}
	if id := vars["AWS_ACCESS_KEY_ID"]; id != "" {
		options = append(options, awsconfig.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(id, vars["AWS_SECRET_ACCESS_KEY"], vars["AWS_SESSION_TOKEN"])))
	}
	loaded, err := awsconfig.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return loaded, provider.Errorf(provider.ThisProvider, "reading the AWS configuration: %w", err)
	}
	if _, err := loaded.Credentials.Retrieve(ctx); err != nil {
		return loaded, provider.Errorf(provider.ThisProvider, "no usable credentials were found (%w); %s", err, setup)
	}
	c.config = &loaded
	return loaded, nil
}

// newRetryer outlasts throttling, gives up soon on an API that is down, and at once on a zone that is full.
func newRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.RateLimiter = 15, ratelimit.None
		o.Retryables = slices.Insert(o.Retryables, 0, retry.IsErrorRetryable(retry.IsErrorRetryableFunc(func(err error) aws.Ternary {
			if is(err, "InsufficientInstanceCapacity") {
				return aws.FalseTernary
			}
			return aws.UnknownTernary
		})))
		o.Backoff = retry.BackoffDelayerFunc(func(attempt int, err error) (time.Duration, error) {
			if attempt >= 4 && !isThrottled(err) {
				return 0, err
			}
			pause := min(100*time.Millisecond<<attempt, 10*time.Second)
			return pause/2 + rand.N(pause/2), nil
		})
	})
}

func (c *cloud) ec2(ctx context.Context, region string) (*ec2.Client, error) {
	config, err := c.load(ctx)
	if err != nil {
		return nil, err
	}
	return ec2.NewFromConfig(config, func(o *ec2.Options) { o.Region = cmp.Or(region, o.Region) }), nil
}

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	config, err := c.load(ctx)
	if err != nil {
		return vm.Account{}, err
	}
	identity, err := sts.NewFromConfig(config).GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err = classify("asking whom the credentials stand for", err); err != nil {
		return vm.Account{}, err
	}
	return vm.Account{ID: "account " + aws.ToString(identity.Account), Notes: []string{"signed in as " + aws.ToString(identity.Arn)}}, nil
}

// Regions implements vm.RegionLister.
func (c *cloud) Regions(ctx context.Context) ([]string, error) {
	client, err := c.ec2(ctx, "")
	if err != nil {
		return nil, err
	}
	enabled, err := client.DescribeRegions(ctx, &ec2.DescribeRegionsInput{})
	if err != nil {
		return nil, classify("listing the account's regions", err)
	}
	var regions []string
	for _, region := range enabled.Regions {
		regions = append(regions, aws.ToString(region.RegionName))
	}
	return regions, nil
}

func (c *cloud) zonesOf(ctx context.Context, region string) ([]types.AvailabilityZone, error) {
	c.mu.Lock()
	zones := c.zones[region]
	c.mu.Unlock()
	if zones != nil {
		return zones, nil
	}
	client, err := c.ec2(ctx, region)
	if err != nil {
		return nil, err
	}
	listed, err := client.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{})
	if err != nil {
		return nil, classify("listing zones", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.zones[region] = listed.AvailabilityZones
	return listed.AvailabilityZones, nil
}

var regionOfZone = regexp.MustCompile(`^[a-z]{2}(-[a-z]+)+-\d+`)

// ZoneID implements vm.ZoneNamer.
func (c *cloud) ZoneID(ctx context.Context, zone string) (string, error) {
	region := regionOfZone.FindString(zone)
	if region == "" {
		return "", fmt.Errorf("%q is not the name of a zone, such as us-east-1a", zone)
	}
	zones, err := c.zonesOf(ctx, region)
	if i := slices.IndexFunc(zones, func(z types.AvailabilityZone) bool { return aws.ToString(z.ZoneName) == zone }); i >= 0 {
		return aws.ToString(zones[i].ZoneId), nil
	}
	return "", cmp.Or(err, fmt.Errorf("this account has no zone %s", zone))
}

// ZoneName implements vm.ZoneNamer.
func (c *cloud) ZoneName(ctx context.Context, region, id string) (string, error) {
	zones, err := c.zonesOf(ctx, region)
	if i := slices.IndexFunc(zones, func(z types.AvailabilityZone) bool { return aws.ToString(z.ZoneId) == id }); i >= 0 {
		return aws.ToString(zones[i].ZoneName), nil
	}
	return "", cmp.Or(err, provider.Errorf(provider.ThisZone, "this account does not have the zone"))
}

// CanStop implements vm.StopJudge.
func (c *cloud) CanStop(offer provider.Offer) error {
	if offer.Spot {
		return errors.New("AWS cannot stop these spot instances")
	}
	return nil
}
