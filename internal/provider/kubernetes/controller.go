package kubernetes

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// ControllerIdentity implements provider.ControllerHost. The pod's own variables make its account the context of the same name.
func (p *Provider) ControllerIdentity(place provider.Place, _ string, _ provider.Controller) (provider.Identity, error) {
	settings := p.settings.For(place.Region)
	own, _ := manifest.PodConfig(settings) // an offer has been made, so it is valid
	switch account := manifest.NamedAccount(settings); {
	case p.needsOwnLogin(place):
		return provider.Identity{Note: "Your kubeconfig logs in with a plugin, so the controller acts as a service account of its own."}, nil
	case settings.RemoteIdentity == manifest.LocalCredentials:
		return provider.Identity{
			Note: "With `remote_identity: LOCAL_CREDENTIALS` the controller acts as you, and only until that login expires.",
		}, nil
	case own.Spec.AutomountServiceAccountToken != nil && !*own.Spec.AutomountServiceAccountToken:
		return provider.Identity{}, errNoToken
	case account != "":
		return provider.Identity{
			Note: fmt.Sprintf("The controller acts as the service account %s, which needs the rights to launch.", account),
		}, nil
	}
	return provider.Identity{
		Note: fmt.Sprintf("The controller gets a service account of its own, which may launch pods in the namespace %s.", place.Scope),
	}, nil
}

// needsOwnLogin reports whether a controller cannot use the kubeconfig that it is given, and can have an account of its own instead.
func (p *Provider) needsOwnLogin(place provider.Place) bool {
	own, _ := manifest.PodConfig(p.settings.For(place.Region)) // an offer has been made, so it is valid
	hasToken := own.Spec.AutomountServiceAccountToken == nil || *own.Spec.AutomountServiceAccountToken
	return p.needsCredentialPlugin(place) && own.Spec.ServiceAccountName == "" && hasToken
}

// grantLaunching lets a controller's own account launch. One that the user has named is left as it is, as their jobs run as it too.
func (l *launch) grantLaunching(ctx context.Context) error {
	if l.Request.Controller == nil || l.Account != l.Ref.CloudName {
		return nil
	}
	role, binding := l.LaunchRights(l.Account)
	if l.Placement.OnlyDRA {
		role.Rules = append(role.Rules, manifest.ClaimRights())
	}
	if l.OwnLogin {
		role.Rules = append(role.Rules, manifest.SecretRights())
	}
	if err := grant(ctx, l.client, role, binding); err != nil && (l.Placement.OnlyDRA || l.OwnLogin) {
		return fmt.Errorf("letting the controller launch pods, for which you need each of its rights yourself: %w", err)
	} else if err != nil {
		return fmt.Errorf("letting the controller launch pods, for which you need all of deploy/kubernetes/role.yaml yourself: %w", err)
	}
	return nil
}
