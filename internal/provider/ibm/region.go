package ibm

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// settleTimeout is how long an object may take to become usable, or to go.
const settleTimeout = 5 * time.Minute

// The collections, each of which is also the field that lists it.
const (
	instances   = "instances"
	floatingIPs = "floating_ips"
	subnets     = "subnets"
	vpcs        = "vpcs"
	sshKeys     = "keys"
	images      = "images"
)

// region is the API of one region. Names are unique in each of its collections, so any create can be repeated.
type region struct{ rest.Client }

// link refers to an object, by one of its fields.
type link struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
}

// object has the fields that aloft reads of any kind of object.
type object struct {
	ID, Name, Status, Address  string
	Created                    rest.Text `json:"created_at"`
	PublicKey                  string    `json:"public_key"`
	Zone, Profile, Target, VPC link
	SecurityGroup              link                             `json:"default_security_group"`
	Reasons                    []struct{ Code, Message string } `json:"status_reasons"`
	System                     struct{ Architecture string }    `json:"operating_system"`
	Interface                  struct {
		ID string
		IP struct{ Address string } `json:"primary_ip"`
	} `json:"primary_network_interface"`
}

func request(method string, body any, segments ...string) rest.Request {
	return rest.Request{
		Method: method, Path: rest.Path(segments...), Query: url.Values{"version": {"2022-06-30"}, "generation": {"2"}}, Body: body,
	}
}

type listing struct {
	Instances, Subnets, VPCs, Keys, Images []object
	FloatingIPs                            []object `json:"floating_ips"`
	Next                                   struct{ Href string }
}

// list takes only the cursor from a reply's link, so that the token is never sent to another address.
func (r *region) list(ctx context.Context, collection string, filter url.Values) ([]object, error) {
	req := request(http.MethodGet, nil, collection)
	req.Query.Set("limit", "100")
	maps.Copy(req.Query, filter)
	return rest.ShiftingPages(ctx, func(o object) string { return o.ID }, func(number int) ([]object, bool, error) {
		if number == 1 {
			req.Query.Del("start")
		}
		page, err := rest.Do[listing](ctx, &r.Client, req)
		if err != nil {
			return nil, false, err
		}
		next, err := url.Parse(page.Next.Href)
		if err == nil {
			req.Query.Set("start", next.Query().Get("start"))
		}
		return map[string][]object{
			instances: page.Instances, floatingIPs: page.FloatingIPs, subnets: page.Subnets, vpcs: page.VPCs, sshKeys: page.Keys,
			images: page.Images,
		}[collection], page.Next.Href != "", err
	})
}

// named returns the zero object if there is none.
func (r *region) named(ctx context.Context, collection, name string) (object, error) {
	all, err := r.list(ctx, collection, nil)
	if i := slices.IndexFunc(all, func(o object) bool { return o.Name == name }); i >= 0 {
		return all[i], nil
	}
	return object{}, err
}

// ensure creates an object, or adopts the one that has its name.
func (r *region) ensure(ctx context.Context, collection, name string, prototype any) (object, error) {
	made, err := rest.Do[object](ctx, &r.Client, request(http.MethodPost, prototype, collection))
	if failure := rest.Failure(err); failure.Mentions("validation_unique_failed", "already exists", "duplicate") ||
		failure.Status == http.StatusConflict {
		if found, findErr := r.named(ctx, collection, name); findErr != nil || found.ID != "" {
			made, err = found, findErr
		}
	}
	if err != nil {
		return made, fmt.Errorf("adding %s to %s: %w", name, collection, err)
	}
	return made, nil
}

// notReadyError is an error that time will mend.
type notReadyError struct{ error }

func passing(err error) bool {
	_, waiting := err.(notReadyError) //nolint:errorlint // it is never wrapped
	return waiting || rest.StatusOf(err) == http.StatusConflict
}

// ensureAvailable is ensure for an object that others cannot use at once.
func (r *region) ensureAvailable(ctx context.Context, collection, name string, prototype any) (object, error) {
	o, err := r.ensure(ctx, collection, name, prototype)
	id := o.ID
	if err == nil && o.Status != "available" {
		err = vm.Retry(ctx, settleTimeout, passing, func() (err error) {
			switch o, err = rest.Do[object](ctx, &r.Client, request(http.MethodGet, nil, collection, id)); {
			case err != nil || o.Status == "available":
				return err
			case o.Status == "pending":
				return notReadyError{fmt.Errorf("%s in %s is still pending", name, collection)}
			}
			return provider.Errorf(provider.ThisZone, "%s in %s is %s", name, collection, o.Status)
		})
	}
	return o, err
}

// purge deletes objects, and returns once they are no longer listed.
func (r *region) purge(ctx context.Context, collection string, doomed func(object) bool) error {
	return vm.Retry(ctx, settleTimeout, passing, func() error {
		all, err := r.list(ctx, collection, nil)
		for _, o := range all {
			if !doomed(o) {
				continue
			}
			if o.Status != "deleting" {
				if err := r.Remove(ctx, request(http.MethodDelete, nil, collection, o.ID)); err != nil {
					return fmt.Errorf("deleting %s from %s: %w", o.Name, collection, err)
				}
			}
			err = notReadyError{fmt.Errorf("%s is still in %s", o.Name, collection)}
		}
		return err
	})
}
