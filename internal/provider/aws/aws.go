// Package aws rents machines from Amazon EC2.
package aws

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	name  = "aws"
	setup = "run `aws configure` or `aws sso login`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; " +
		"to use this machine's own role, list aws in allowed_clouds"
)

type cloud struct {
	env provider.Env

	// loading is a lock for config, on which a caller can give up.
	loading chan struct{}
	config  *aws.Config

	// These spare a launch that fails over from asking anything twice.
	regions      vm.Answers[[]string]
	zones        vm.Answers[[]types.AvailabilityZone]
	offerings    vm.Answers[[]string]
	quotas       vm.Answers[quota]
	reservations vm.Answers[[]types.CapacityReservation]
	images       vm.Answers[types.Image]
	cards        vm.Answers[efaCards]
	networks     vm.Answers[network]
	groups       vm.Answers[string]
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	return vm.New(env, &cloud{env: env, loading: make(chan struct{}, 1)})
}

func (c *cloud) metadataURL() string {
	return cmp.Or(c.env.Vars["ALOFT_AWS_METADATA_URL"], "http://169.254.169.254")
}

func (c *cloud) Facts() vm.Facts {
	metadata := c.metadataURL()
	return vm.Facts{
		Name: name, Title: "AWS", Setup: setup, Catalog: rules(), Idempotent: true, ListsLabels: true, StopsAtPowerOff: true,
		NotesMayFail: true, SharesByRegion: true,
		User:     cmp.Or(c.settings().sshUser, "ubuntu"),
		Switches: map[string]bool{"use_ssm": c.settings().useSSM},
		Honours: []task.Setting{
			task.SettingZone, task.SettingSpot, task.SettingDiskTier, task.SettingNetworkTier, task.SettingPorts,
			task.SettingMachineImage, task.SettingLabels, task.SettingLocalDisk,
		},
		ConfigKeys: []string{
			"labels", "remote_identity", "vpc_name", "vpc_names", "subnet_names", "security_group_name", "disk_encrypted", "ssh_user",
			"post_provision_runcmd", "use_ssm", "specific_reservations", "prioritize_reservations",
		},
		LocatorVars: []string{"AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"},
		Notice: &wire.PreemptionProbe{Says: `"action"`, Call: wire.HTTPCall{
			Method: http.MethodGet, URL: metadata + "/latest/meta-data/spot/instance-action", TokenHeader: "X-aws-ec2-metadata-token",
			TokenFrom: &wire.HTTPCall{
				Method: http.MethodPut, URL: metadata + "/latest/api/token", Headers: map[string]string{"X-aws-ec2-metadata-token-ttl-seconds": "60"},
			},
		}},
	}
}

// CanStop implements vm.StopChecker.
func (c *cloud) CanStop(offer provider.Offer) error {
	if offer.Spot {
		return errors.New("AWS cannot stop these spot instances")
	}
	return nil
}
