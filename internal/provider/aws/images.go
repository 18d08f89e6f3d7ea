package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

// The accounts that publish the default images.
const (
	canonical = "099720109477"
	// deepLearning is an alias, as the account's number differs in the regions that must be enabled.
	deepLearning = "amazon"
)

// lacksImage reports whether no default image has the driver of an accelerator. A part of a GPU, as on g6f, needs NVIDIA's GRID driver.
func lacksImage(a task.Accelerator) bool {
	maker := accelerator.Maker(a.Name)
	return maker == "amd" || maker == "intel" || a.Count > 0 && a.Count < 1
}

// defaultImage names the images of which the newest is used.
func defaultImage(order vm.Order) (owner, pattern string) {
	switch device := strings.ToUpper(order.Offer.Accelerator.Name); {
	case device == "", lacksImage(order.Offer.Accelerator):
		return canonical, "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-" + order.Arch + "-server-*"
	case strings.HasPrefix(device, "INFERENTIA"), strings.HasPrefix(device, "TRAINIUM"):
		return deepLearning, "Deep Learning Base Neuron AMI (Ubuntu 22.04) *"
	case accelerator.NeedsClosedDriver(device):
		return deepLearning, "Deep Learning Base Proprietary Nvidia Driver GPU AMI (Ubuntu 20.04) *"
	case order.Arch == "arm64":
		return deepLearning, "Deep Learning ARM64 Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04) *"
	}
	return deepLearning, "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04) *"
}

func (c *cloud) findImage(ctx context.Context, client *ec2.Client, order vm.Order) (types.Image, error) {
	owner, pattern := defaultImage(order)
	query := &ec2.DescribeImagesInput{
		Owners: []string{owner}, Filters: []types.Filter{filter("name", pattern), filter("state", "available")},
		IncludeDeprecated: new(true), // the image for older GPUs is no longer built, and AWS hides each image after two years
	}
	if order.Image != "" {
		pattern, query = order.Image, &ec2.DescribeImagesInput{ImageIds: []string{order.Image}}
	}
	return c.images.Get(order.Ref.Region+" "+pattern, func() (types.Image, error) {
		found, err := client.DescribeImages(ctx, query)
		if err != nil {
			return types.Image{}, classify("looking for the image", err)
		} else if len(found.Images) == 0 {
			return types.Image{}, provider.Errorf(provider.ThisTypeInRegion, "it has no image %q; name one in image_id", pattern)
		}
		return slices.MaxFunc(found.Images, func(a, b types.Image) int {
			return cmp.Compare(aws.ToString(a.CreationDate), aws.ToString(b.CreationDate))
		}), nil
	})
}
