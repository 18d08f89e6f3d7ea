// Package gcp rents machines and TPUs from Google Cloud, through its REST APIs.
package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	name = "gcp"
	// withinTPU ends the scope of a cluster that the TPU API holds, and not Compute Engine.
	withinTPU = "/tpu"
	// withinQueue does so for TPUs that are asked for as queued resources.
	withinQueue = withinTPU + "/queued"
)

type cloud struct {
	env                                  provider.Env
	login                                *login
	compute, tpu, iam, projects, storage *rest.Client

	// These spare a launch that fails over from asking anything twice.
	quotas        vm.Answers[[]quota]
	reservations  vm.Answers[[]reservation]
	subnets       vm.Answers[[]subnetwork]
	accounts      vm.Answers[machineAccount]
	machineImages vm.Answers[instance]
	made          vm.Answers[struct{}]
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	c := &cloud{env: env, login: &login{env: env}}
	client := func(host, path string) *rest.Client {
		return &rest.Client{
			HTTP: sync.OnceValue(env.HTTPClient), Base: cmp.Or(env.Vars["ALOFT_GCP_URL"], host) + path, Credential: c.login.credential,
		}
	}
	c.compute, c.tpu = client("https://compute.googleapis.com", "/compute/v1"), client("https://tpu.googleapis.com", "/v2")
	c.iam, c.projects = client("https://iam.googleapis.com", "/v1"), client("https://cloudresourcemanager.googleapis.com", "/v1")
	c.storage = client("https://storage.googleapis.com", "/storage/v1")
	return vm.New(env, c)
}

// Facts lacks SharesByRegion, as a cluster's firewall rules and networks belong to the whole project.
func (c *cloud) Facts() vm.Facts {
	prices := rules()
	if c.settings().flex.runFor > 0 {
		prices.SpotOnly = nil
	}
	return vm.Facts{
		Name: name, Title: "GCP", Setup: setup, Catalog: prices, User: "gcpuser", Idempotent: true, ListsEverywhere: true, ListsLabels: true,
		StopsAtPowerOff: true, FastNetwork: c.settings().gpuDirect, Switches: map[string]bool{"enable_gpu_direct": c.settings().gpuDirect},
		QueueFor: c.settings().flex.waitFor,
		Honours: []task.Setting{
			task.SettingZone, task.SettingSpot, task.SettingDiskTier, task.SettingPorts, task.SettingMachineImage, task.SettingLabels,
			task.SettingAcceleratorArgs, task.SettingNetworkTier,
		},
		ConfigKeys: []string{
			"labels", "remote_identity", "vpc_name", "subnet_names", "force_enable_external_ips", "enable_gvnic", "enable_gpu_direct",
			"placement_policy", "specific_reservations", "prioritize_reservations", "managed_instance_group",
		},
		LocatorVars: []string{"GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"},
		Notice:      &wire.PreemptionProbe{Call: c.metadata("instance/preempted"), Says: "TRUE"},
	}
}

func (c *cloud) metadata(path string) wire.HTTPCall {
	server := cmp.Or(c.env.Vars["ALOFT_GCP_METADATA_URL"], "http://metadata.google.internal")
	return wire.HTTPCall{
		Method: http.MethodGet, URL: server + "/computeMetadata/v1/" + path, Headers: map[string]string{"Metadata-Flavor": "Google"},
	}
}

func (c *cloud) Configured() bool { return c.login.sources().GoogleFile() != "" }

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	project, err := c.login.project(ctx)
	if err != nil {
		return vm.Account{}, err
	}
	read := rest.Request{Method: http.MethodGet, Path: rest.Path("projects", project), Query: fields("name")}
	if err := c.compute.Send(ctx, read); err != nil {
		return vm.Account{}, fmt.Errorf("reading the project %s: %w", project, classify(err))
	}
	return vm.Account{Scope: project, Notes: []string{"project " + project}}, nil
}

func projectOf(place provider.Place) string {
	project, _, _ := strings.Cut(place.Scope, "/")
	return project
}

func isTPU(place provider.Place) bool    { return strings.Contains(place.Scope, withinTPU) }
func isQueued(place provider.Place) bool { return strings.HasSuffix(place.Scope, withinQueue) }

var (
	labelKey   = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,62}$`)
	labelValue = regexp.MustCompile(`^[a-z0-9_-]{0,63}$`)
)

// CheckOffer implements vm.OfferChecker.
func (c *cloud) CheckOffer(req provider.Request, offer *provider.Offer) error {
	settings := c.env.Config.Cloud(name)
	for _, labels := range []map[string]string{settings.Labels, req.Resources.Labels} {
		for key, value := range labels {
			if !labelKey.MatchString(key) || !labelValue.MatchString(value) {
				return fmt.Errorf(
					"the label %s: %s is not valid here; use at most 63 lower-case letters, digits, - and _, and start the key with a letter", key, value)
			}
		}
	}
	if err := c.admitGPUDirect(req, offer); err != nil {
		return err
	}
	switch policy := c.settings().placementPolicy; {
	case policy != "" && !strings.EqualFold(policy, "compact"):
		return fmt.Errorf("cannot honour gcp.placement_policy: %s; the only one is compact", policy)
	case len(req.Resources.Ports) > 0 && len(settings.VPCNames) > 0 && strings.Contains(settings.VPCNames[0], "/"):
		return fmt.Errorf("cannot honour %s in another project's VPC; open them there, and remove them from the task", task.SettingPorts)
	case req.Autostop != nil && !req.Autostop.Off && accelerator.IsTPU(offer.Accelerator.Name) && !c.tpuMayUseAccount(settings, ""):
		return errors.New("cannot honour autostop, for which a TPU needs a service account; set gcp.remote_identity to SERVICE_ACCOUNT")
	case accelerator.IsTPU(offer.Accelerator.Name) && c.settings().flex.runFor > 0:
		return errors.New("cannot honour gcp.managed_instance_group on a TPU; to queue for one, set accelerator_args.gcp_queued_resource")
	case accelerator.IsTPU(offer.Accelerator.Name):
		return admitTPU(req, offer)
	case req.Resources.AcceleratorArgs != task.AcceleratorArgs{}:
		return fmt.Errorf("cannot honour %s without a TPU", task.SettingAcceleratorArgs)
	}
	return cmp.Or(admitMachineImage(req, offer), c.admitFlex(req, offer))
}

// CanStop implements vm.StopChecker.
func (c *cloud) CanStop(offer provider.Offer) error {
	switch {
	case isQueued(offer.Place):
		return errors.New("a TPU from a queued resource cannot be stopped")
	case isFlex(offer.Place):
		return errors.New("a flex-start machine cannot be stopped")
	case offer.Hosts > 1:
		return errors.New("a TPU slice of several hosts cannot be stopped")
	case offer.Spot && offer.InstanceType == tpuVM:
		return errors.New("a spot TPU cannot be stopped")
	}
	return nil
}
