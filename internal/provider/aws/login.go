package aws

import (
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/aloft-run/aloft/internal/base/calllog"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

func (c *cloud) Configured() bool {
	sources := credentials.Sources{Own: c.env.Vars}
	return sources.Get(
		"AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI",
		"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
	) != "" || sources.Read(sources.AWS().ConfigFile) != "" || sources.Read(sources.AWS().CredentialsFile) != ""
}

func (c *cloud) load(ctx context.Context) (aws.Config, error) {
	if err := wake.Acquire(ctx, c.loading); err != nil {
		return aws.Config{}, err
	}
	defer func() { <-c.loading }()
	if c.config != nil {
		return *c.config, nil
	}
	sources := credentials.Sources{Own: c.env.Vars}
	client := awshttp.NewBuildableClient().WithTimeout(time.Minute).WithTransportOptions(func(t *http.Transport) {
		t.DialContext = c.env.DialContext
	})
	loaded, err := sources.SDKConfig(ctx, sources.AWS(),
		awsconfig.WithBaseEndpoint(c.env.Vars["AWS_ENDPOINT_URL"]), awsconfig.WithRetryer(newRetryer), awsconfig.WithHTTPClient(client),
		awsconfig.WithAPIOptions([]func(*middleware.Stack) error{logCalls}))
	if err != nil {
		return loaded, provider.Errorf(provider.ThisProvider, "reading the AWS configuration: %w", err)
	}
	if _, err := loaded.Credentials.Retrieve(ctx); err != nil {
		return loaded, provider.Errorf(provider.ThisProvider, "no usable credentials were found (%w); %s", err, setup)
	}
	c.config = &loaded
	return loaded, nil
}

// logCalls adds each attempt to the debug log. The SDK takes no other transport than its own once a CA bundle is set.
func logCalls(stack *middleware.Stack) error {
	log := func(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (
		middleware.DeserializeOutput, middleware.Metadata, error,
	) {
		end := calllog.BeginHTTP(ctx, in.Request.(*smithyhttp.Request).Request, stack.ID()) //nolint:bodyclose // the SDK closes it
		out, metadata, err := next.HandleDeserialize(ctx, in)
		if res, answered := out.RawResponse.(*smithyhttp.Response); answered {
			end(res.Response, err)
		} else {
			end(nil, cmp.Or(err, io.ErrUnexpectedEOF))
		}
		return out, metadata, err
	}
	return stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("aloft-debug", log), middleware.After)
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

func (c *cloud) identity(ctx context.Context) (*sts.GetCallerIdentityOutput, error) {
	config, err := c.load(ctx)
	if err != nil {
		return nil, err
	}
	identity, err := sts.NewFromConfig(config).GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	return identity, classify("asking whom the credentials stand for", err)
}

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	identity, err := c.identity(ctx)
	if err != nil {
		return vm.Account{}, err
	}
	return vm.Account{ID: "account " + aws.ToString(identity.Account), Notes: []string{"signed in as " + aws.ToString(identity.Arn)}}, nil
}
