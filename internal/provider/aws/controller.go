package aws

import (
	"errors"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
)

// ControllerIdentity implements vm.ControllerHost.
func (*cloud) ControllerIdentity(place provider.Place, profile string) (provider.Identity, error) {
	switch profile {
	case "":
		return provider.Identity{}, errors.New("a controller needs an instance profile that may launch machines; name one in aws.remote_identity")
	case config.ServiceAccount:
		profile = sharedProfile
	}
	return provider.Identity{
		Note: "The controller acts as the instance profile " + profile + ".", Vars: environ.Vars{"AWS_REGION": place.Region},
	}, nil
}
