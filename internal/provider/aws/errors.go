package aws

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"

	"github.com/aloft-run/aloft/internal/provider"
)

func is(err error, codes ...string) bool {
	answer, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.Contains(codes, answer.ErrorCode())
}

func isThrottled(err error) bool { return is(err, "RequestLimitExceeded", "Throttling") }

func isDenied(err error) bool { return is(err, "UnauthorizedOperation", "AccessDenied") }

// classify shortens an error to what AWS said, and gives a refusal its scope and its fix.
func classify(doing string, err error) error {
	answer, ok := errors.AsType[smithy.APIError](err)
	if err == nil {
		return nil
	} else if !ok {
		return fmt.Errorf("%s: %w", doing, err)
	}
	said := fmt.Sprintf("%s: %s (%s)", doing, answer.ErrorMessage(), answer.ErrorCode())
	switch answer.ErrorCode() {
	case "InsufficientInstanceCapacity":
		return provider.Errorf(provider.ThisOffer, "%s", said)
	case "VcpuLimitExceeded", "InstanceLimitExceeded", "MaxSpotInstanceCountExceeded":
		return provider.Errorf(provider.ThisTypeInRegion, "%s; ask for more in the Service Quotas console", said)
	case "VolumeLimitExceeded", "InvalidAMIID.NotFound", "InvalidAMIID.Unavailable", "SecurityGroupLimitExceeded",
		"PendingVerification", "Blocked":
		return provider.Errorf(provider.ThisRegion, "%s", said)
	case "AddressLimitExceeded":
		return provider.Errorf(provider.ThisTypeInRegion, "%s; ask for more in the Service Quotas console, or set aws.use_internal_ips", said)
	case "UnauthorizedOperation", "AccessDenied":
		return provider.Errorf(provider.ThisRegion, "%.400s; docs/clouds/aws.md lists the permissions that aloft needs", said)
	case "AuthFailure", "OptInRequired":
		return provider.Errorf(provider.ThisRegion, "%s; the region may not be enabled for this account", said)
	case "ExpiredToken", "ExpiredTokenException", "RequestExpired", "InvalidClientTokenId", "SignatureDoesNotMatch":
		return provider.Errorf(provider.ThisProvider, "the credentials were refused: %s; renew them with `aws sso login` or `aws configure`",
			said)
	case "AuthFailure.ServiceLinkedRoleCreationNotPermitted":
		return provider.Errorf(provider.ThisTypeAnywhere,
			"%s; have an admin run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`", said)
	case "InvalidParameterCombination":
		if strings.Contains(answer.ErrorMessage(), "Free Tier") {
			return provider.Errorf(provider.ThisProvider, "%s; move the account to the paid plan", said)
		}
	case "InvalidParameterValue":
		if strings.Contains(answer.ErrorMessage(), "iamInstanceProfile") {
			return provider.Errorf(provider.ThisProvider, "%s; aws.remote_identity must name an instance profile that exists", said)
		}
	case "InvalidBlockDeviceMapping", "InvalidAMIID.Malformed":
		return provider.Errorf(provider.ThisProvider, "%s", said)
	}
	if response, ok := errors.AsType[*awshttp.ResponseError](err); isThrottled(err) ||
		ok && response.HTTPStatusCode() >= http.StatusInternalServerError {
		return errors.New(said)
	}
	return provider.Errorf(provider.ThisOffer, "%s", said)
}
