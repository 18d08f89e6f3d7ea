package kubernetes

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// surveyLife lets the candidates of one task share a look at the nodes.
const surveyLife = time.Second

type survey struct {
	begun  time.Time
	result func() (*fleet.Fleet, error)
}

// fleet returns the nodes of a context, having checked that the user may work in its namespace.
func (p *Provider) fleet(ctx context.Context, place provider.Place) (*fleet.Fleet, error) {
	p.mu.Lock()
	s := p.surveys[place]
	if s == nil || time.Since(s.begun) > surveyLife {
		s = &survey{time.Now(), sync.OnceValues(func() (*fleet.Fleet, error) { return p.survey(ctx, place) })}
		p.surveys[place] = s
	}
	p.mu.Unlock()
	return s.result()
}

func (p *Provider) survey(ctx context.Context, place provider.Place) (*fleet.Fleet, error) {
	client, err := p.client(place)
	if err != nil {
		return nil, err
	}
	settings := p.settings.For(place.Region)
	own, _ := manifest.PodConfig(settings) // a launch refuses one that is not valid
	f := &fleet.Fleet{
		Settings: settings, CustomResource: corev1.ResourceName(p.env.Vars[fleet.CustomResourceVar]),
		Tolerations: own.Spec.Tolerations, Selector: own.Spec.NodeSelector, GKE: gkeContext.MatchString(place.Region),
	}
	var published []*resourcev1.ResourceSlice
	err = callAll(
		func() error { return client.Pods().Probe(ctx) },
		func() error {
			err := client.Nodes().Each(ctx, kubeapi.Filter{}, f.Add)
			if kubeapi.IsDenied(err) {
				f.Unknown, err = err, nil
			}
			return err
		},
		func() (err error) {
			published, err = client.ResourceSlices().List(ctx, kubeapi.Filter{Fields: "spec.driver=" + fleet.DriverNVIDIA})
			return ignoreNoDRA(err)
		},
	)
	f.AddSlices(published)
	return f, err
}

// Check implements provider.Provider.
func (p *Provider) Check(ctx context.Context) []provider.RegionCheck {
	places, err := p.allowed()
	if err != nil {
		return []provider.RegionCheck{{Problem: err.Error()}}
	}
	return parallel.Map(places, func(place provider.Place) provider.RegionCheck {
		check := provider.RegionCheck{Region: place.Region}
		f, err := p.fleet(ctx, place)
		if err == nil {
			err = manifest.Check(f.Settings, provider.Request{})
		}
		if err != nil {
			check.Problem = err.Error()
			return check
		}
		if warning := p.pluginWarning(place); warning != "" {
			check.Notes = append(check.Notes, warning)
		}
		switch names, unlabelled := f.Names(); {
		case f.Unknown != nil:
			check.Notes = append(check.Notes, "whether a task fits will not be checked: "+f.Unknown.Error())
		case unlabelled > 0:
			check.Notes = append(check.Notes, fmt.Sprintf("the GPUs of %d node(s) have no label; `aloft gpus label` adds one", unlabelled))
		case len(names) == 0 && f.Settings.Autoscaler == "":
			check.Notes = append(check.Notes, "no node has an accelerator; if such nodes are added on demand, set kubernetes.autoscaler")
		}
		return check
	})
}

// needsCredentialPlugin reports whether pods get a kubeconfig that needs a program, and the user's login to a cloud with it.
func (p *Provider) needsCredentialPlugin(place provider.Place) bool {
	contexts, err := p.contexts()
	return err == nil && contexts.Plugin(place.Region) != "" &&
		p.settings.For(place.Region).RemoteIdentity == manifest.LocalCredentials
}

// pluginWarning is empty unless pods get a kubeconfig that needs a program which they may lack.
func (p *Provider) pluginWarning(place provider.Place) string {
	if !p.needsCredentialPlugin(place) {
		return ""
	}
	contexts, _ := p.contexts() // lendsPlugin has loaded them
	return fmt.Sprintf("The kubeconfig that pods get calls %s, which must be on the image's PATH.", contexts.Plugin(place.Region))
}
