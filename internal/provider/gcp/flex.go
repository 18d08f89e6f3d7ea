package gcp

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// Flex-start machines come from a resize request of a managed instance group,
// which is the one way to queue for several machines and to be billed for none until all can start.

const (
	// withinFlex ends the scope of a cluster whose machines are flex-start.
	withinFlex = "/flex"
	// Google's bounds on how long such a machine runs.
	shortestRun, longestRun = 10 * time.Minute, 7 * 24 * time.Hour
	flexPollEvery           = 5 * time.Second
)

// flexStart is the section managed_instance_group. It is the zero value if there is none.
type flexStart struct{ runFor, waitFor time.Duration }

func isFlex(place provider.Place) bool { return strings.HasSuffix(place.Scope, withinFlex) }

// admitFlex leaves a machine without GPUs as it is, so that the config can serve all of a user's tasks.
func (c *cloud) admitFlex(req provider.Request, offer *provider.Offer) error {
	const key = "gcp.managed_instance_group"
	switch flex := c.settings().flex; {
	case flex.runFor == 0:
	case offer.Accelerator.Count == 0:
		offer.Notes = append(offer.Notes, key+" has no effect on a machine without GPUs.")
	case flex.runFor < shortestRun || flex.runFor > longestRun:
		return fmt.Errorf("%s.run_duration must be from %.0f to %.0f seconds", key, shortestRun.Seconds(), longestRun.Seconds())
	case offer.Spot:
		return fmt.Errorf("cannot honour both use_spot and %s; remove one", key)
	case c.settings().placementPolicy != "":
		return fmt.Errorf("cannot honour both gcp.placement_policy and %s, which places the machines itself; remove one", key)
	case isMachineImage(req.Resources.Image.In(offer.Region)):
		return fmt.Errorf("cannot honour %s with a machine image; make an image of its disk, and name that", key)
	default:
		offer.Scope = withinFlex
		offer.Notes = append(offer.Notes, fmt.Sprintf("It waits in each zone's flex-start queue for up to %s, and Google deletes the machines "+
			"%s after they start. The cost shown is the on-demand price, which flex-start does not exceed.", flex.waitFor, flex.runFor))
	}
	return nil
}

type duration struct {
	Seconds string `json:"seconds"`
}

type instanceTemplate struct {
	Name       string   `json:"name"`
	Properties instance `json:"properties"`
}

type instanceGroup struct {
	Name      string `json:"name"`
	BaseName  string `json:"baseInstanceName"`
	Template  string `json:"instanceTemplate"`
	Size      int    `json:"targetSize"`
	Lifecycle struct {
		OnFailure string `json:"defaultActionOnFailure"`
	} `json:"instanceLifecyclePolicy"`
}

type resizeRequest struct {
	Name      string  `json:"name"`
	Instances []named `json:"instances"`
	State     string  `json:"state,omitempty"`
	Status    struct {
		Error failures `json:"error"`
	} `json:"status,omitzero"`
}

type named struct {
	Name string `json:"name"`
}

func groupPath(ref provider.Ref) string { return rest.Path("instanceGroupManagers", vm.Label(ref)) }

// templateName differs between zones, as templates belong to the whole project.
func templateName(ref provider.Ref) string {
	return fmt.Sprintf("%s-%.3x", vm.Label(ref), sha256.Sum256([]byte(ref.Zone)))
}

// flexCreator makes the group with its first request, and removes it when a new cluster is refused, as the next may be of another type.
func (c *cloud) flexCreator(order vm.Order, machine instance, account machineAccount) vm.CreateBatch {
	flex, ref, attempt := c.settings().flex, order.Ref, uuid.NewString()
	machine.Reservation = reservationAffinity{Type: "NO_RESERVATION"}
	machine.Scheduling = scheduling{
		ProvisioningModel: "FLEX_START", TerminationAction: "DELETE", OnHostMaintenance: "TERMINATE",
		MaxRun: duration{strconv.Itoa(int(flex.runFor.Seconds()))},
	}
	group := instanceGroup{
		Name: vm.Label(ref), BaseName: vm.Label(ref), Template: globalOf(ref.Place)[1:] + "/instanceTemplates/" + templateName(ref),
	}
	group.Lifecycle.OnFailure = "DO_NOTHING" // or Google would bring back a machine that deletes itself
	deadline := time.Now().Add(flex.waitFor)
	return func(ctx context.Context, names []string) error {
		if flex.runFor == 0 {
			return provider.Errorf(provider.TheRequest, "the cluster's machines are flex-start; set gcp.managed_instance_group to replace one")
		}
		request := resizeRequest{Name: fmt.Sprintf("aloft-%.8x", sha256.Sum256(fmt.Append(nil, attempt, names)))}
		for _, name := range names {
			request.Instances = append(request.Instances, named{name})
		}
		return account.attach(ctx, func(accounts []serviceAccount) error {
			template := instanceTemplate{templateName(ref), machine}
			template.Properties.ServiceAccounts = accounts
			err := c.change(ctx, globalOf(ref.Place), rest.Post("/instanceTemplates", template))
			if err == nil {
				err = c.changeWhenFree(ctx, zoneOf(ref.Place), rest.Post("/instanceGroupManagers", group))
			}
			if err == nil {
				err = c.resize(ctx, ref, request, deadline)
			}
			if _, refused := errors.AsType[*provider.Error](err); refused && len(order.Existing) == 0 {
				return errors.Join(err, c.sweepFlex(ctx, ref))
			}
			return err
		})
	}
}

// resize waits until Google has made the machines. Past the deadline, it cancels the request.
func (c *cloud) resize(ctx context.Context, ref provider.Ref, request resizeRequest, deadline time.Time) error {
	zone, requests := zoneOf(ref.Place), groupPath(ref)+"/resizeRequests"
	if err := c.changeWhenFree(ctx, zone, rest.Post(requests, request)); err != nil {
		return err
	}
	for {
		current, err := rest.Get[resizeRequest](ctx, c.compute, zone+requests+rest.Path(request.Name), nil)
		switch {
		case rest.StatusOf(err) == http.StatusNotFound || mayNotRead(err):
			return classify(err)
		case err != nil: // to give up would leave it in the queue, to be filled and billed
		case current.State == "SUCCEEDED":
			return nil
		case current.State == "FAILED":
			return refusal(fmt.Errorf("the flex-start request failed: %s", current.Status.Error))
		case current.State == "CANCELLED":
			return provider.Errorf(provider.ThisOffer, "flex-start gave no machines in time; raise its provision_timeout to wait longer")
		case time.Now().After(deadline):
			_ = c.cancelResize(ctx, ref, request.Name) // it fails if Google has just begun to fill the request, and the next read tells
		}
		if err := wake.After(ctx, flexPollEvery); err != nil {
			return err
		}
	}
}

func (c *cloud) cancelResize(ctx context.Context, ref provider.Ref, name string) error {
	return c.change(ctx, zoneOf(ref.Place), rest.Post(groupPath(ref)+rest.Path("resizeRequests", name, "cancel"), nil))
}

// sweepFlex takes the cluster's requests out of the queue. Deleting the group also deletes any machine that came at the last moment.
func (c *cloud) sweepFlex(ctx context.Context, ref provider.Ref) error {
	if !isFlex(ref.Place) {
		return nil
	}
	requests, err := pages(ctx, c, zoneOf(ref.Place)+groupPath(ref)+"/resizeRequests", "", slices.Clone[[]resizeRequest])
	if rest.StatusOf(err) == http.StatusNotFound || mayNotRead(err) {
		err = nil
	} else if err == nil {
		for _, request := range requests {
			if request.State == "ACCEPTED" || request.State == "CREATING" {
				_ = c.cancelResize(ctx, ref, request.Name) // if it is still active, the deletion says so
			}
		}
		err = c.changeWhenFree(ctx, zoneOf(ref.Place), rest.Delete(groupPath(ref)))
	}
	if err != nil {
		return fmt.Errorf("deleting the instance group: %w", err)
	}
	return c.removeIfThere(ctx, globalOf(ref.Place), rest.Path("instanceTemplates", templateName(ref)))
}
