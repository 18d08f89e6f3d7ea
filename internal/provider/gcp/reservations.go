package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

// reservation is as Compute Engine lists it.
type reservation struct {
	Name, Zone, Status string
	MustBeNamed        bool              `json:"specificReservationRequired"`
	Deployment         string            `json:"deploymentType"`
	Ends               time.Time         `json:"deleteAtTime"`
	Policies           map[string]string `json:"resourcePolicies"`
	Machines           struct {
		Count rest.Text
		InUse rest.Text `json:"inUseCount"`
		Shape struct {
			MachineType, MinCPUPlatform string
			GuestAccelerators           []guestAccelerator
			LocalSSDs                   []struct{ Interface string }
		} `json:"instanceProperties"`
	} `json:"specificReservation"`
}

type reservationAffinity struct {
	Type   string   `json:"consumeReservationType"`
	Key    string   `json:"key,omitempty"`
	Values []string `json:"values,omitempty"`
}

var reservationID = regexp.MustCompile(`^(?:projects/([^/]+)/reservations/)?([a-z][-a-z0-9]*)$`)

func idOf(project, name string) string { return "projects/" + project + "/reservations/" + name }

// UsesReservations implements vm.ReservationLister. A task that asks for flex-start gets that.
func (c *cloud) UsesReservations(provider.Request) bool {
	s := c.settings()
	return (s.prioritizeReservations || len(s.reservations) > 0) && s.flex.runFor == 0
}

// Reservations implements vm.ReservationLister. A shared reservation is listed only in the project that owns it.
func (c *cloud) Reservations(ctx context.Context, _ string) (usable []vm.Reservation, _ error) {
	own, err := c.login.project(ctx)
	if err != nil {
		return nil, err
	}
	var errs []error
	named, projects := map[string]bool{}, map[string]bool{own: true}
	for _, id := range c.settings().reservations {
		if parts := reservationID.FindStringSubmatch(id); parts != nil {
			project := cmp.Or(parts[1], own)
			named[idOf(project, parts[2])], projects[project] = true, true
		} else {
			errs = append(errs, fmt.Errorf("%q in gcp.specific_reservations must read projects/PROJECT/reservations/NAME", id))
		}
	}
	for _, project := range slices.Sorted(maps.Keys(projects)) {
		listed, err := c.reservationsOf(ctx, project)
		errs = append(errs, err)
		for i := range listed {
			r := &listed[i]
			if id := idOf(project, r.Name); r.Status == "READY" && (named[id] || project == own && !r.MustBeNamed) {
				usable = append(usable, r.describe(id))
			}
		}
	}
	return usable, errors.Join(errs...)
}

func (c *cloud) reservationsOf(ctx context.Context, project string) ([]reservation, error) {
	return c.reservations.Get(project, func() ([]reservation, error) {
		return pages(ctx, c, rest.Path("projects", project, "aggregated", "reservations"), "",
			func(zones map[string]struct{ Reservations []reservation }) (all []reservation) {
				for _, zone := range slices.Sorted(maps.Keys(zones)) {
					all = append(all, zones[zone].Reservations...)
				}
				return all
			})
	})
}

// isBound reports whether its machines end with it, as in the blocks in which Google sells its largest GPU machines.
func (r *reservation) isBound() bool { return r.Deployment == "DENSE" }

func (r *reservation) describe(id string) vm.Reservation {
	zone := last(r.Zone)
	described := vm.Reservation{
		ID: id, Region: regionOf(zone), Zone: zone, InstanceType: r.Machines.Shape.MachineType,
		Free: r.Machines.Count.Int() - r.Machines.InUse.Int(),
	}
	for _, gpus := range r.Machines.Shape.GuestAccelerators {
		model := strings.TrimPrefix(last(gpus.Type), attachedGPUs)
		described.Attached = task.Accelerator{Name: strings.ToUpper(model), Count: float64(gpus.Count)}
	}
	if r.isBound() {
		described.Note = "Google deletes the machines when it ends."
	}
	if !r.Ends.IsZero() {
		described.Note = strings.TrimSpace(described.Note + " It ends at " + r.Ends.UTC().Format("2006-01-02 15:04 MST") + ".")
	}
	return described
}

// findReservation returns the reservation of an offer, or nil if the offer has none.
func (c *cloud) findReservation(ctx context.Context, offer provider.Offer) (*reservation, error) {
	parts := reservationID.FindStringSubmatch(offer.Reservation)
	if parts == nil {
		return nil, nil
	}
	listed, err := c.reservationsOf(ctx, parts[1])
	if i := slices.IndexFunc(listed, func(r reservation) bool { return r.Name == parts[2] && last(r.Zone) == offer.Zone }); i >= 0 {
		return &listed[i], nil
	}
	return nil, cmp.Or(err, provider.Errorf(provider.ThisOffer, "the reservation %s has ended", offer.Reservation))
}

// fit makes a machine match the reservation, as Google uses a reservation only for a machine that is exactly like its own.
func (r *reservation) fit(machine *instance, id string) {
	shape := r.Machines.Shape
	machine.MinCPUPlatform = shape.MinCPUPlatform
	if r.MustBeNamed {
		machine.Reservation = reservationAffinity{"SPECIFIC_RESERVATION", "compute.googleapis.com/reservation-name", []string{id}}
	}
	if policy := r.Policies["placement"]; policy != "" {
		machine.ResourcePolicies = []string{policy}
	}
	if r.isBound() {
		machine.Scheduling = scheduling{ProvisioningModel: "RESERVATION_BOUND", TerminationAction: "DELETE"}
	}
	for i := 0; !ownSSDs.MatchString(shape.MachineType) && i < len(shape.LocalSSDs); i++ {
		scratch := disk{AutoDelete: true, Kind: "SCRATCH", Interface: shape.LocalSSDs[i].Interface}
		scratch.Params.Type = "local-ssd"
		machine.Disks = append(machine.Disks, scratch)
	}
}

// ownSSDs matches the types that come with their local disks, so that a request must not list them.
var ownSSDs = regexp.MustCompile(`^(a2-ultragpu|a[3-9]|z3)|lssd$`)
