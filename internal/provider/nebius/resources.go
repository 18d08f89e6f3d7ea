package nebius

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// resource is the shape of everything that the API keeps.
type resource[Spec any] struct {
	Metadata metadata        `json:"metadata"`
	Spec     Spec            `json:"spec"`
	Status   json.RawMessage `json:"status,omitempty"`
}

type metadata struct {
	ID        string            `json:"id,omitempty"`
	ParentID  string            `json:"parentId"`
	Name      string            `json:"name,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	CreatedAt rest.Text         `json:"createdAt,omitempty"`
}

type reference struct {
	ID string `json:"id"`
}

// collection is the path of the resources that have one kind of spec.
type collection[Spec any] string

// list reads every page of what a query selects. The gateway leaves out a list that is empty.
func list[T any](ctx context.Context, api *rest.Client, path string, query url.Values, id func(T) string) ([]T, error) {
	query.Set("pageSize", "200")
	return rest.ShiftingPages(ctx, id, func(number int) ([]T, bool, error) {
		if number == 1 {
			query.Del("pageToken")
		}
		page, err := rest.Get[struct {
			Items         []T
			NextPageToken string
		}](ctx, api, path, query)
		query.Set("pageToken", page.NextPageToken)
		return append([]T{}, page.Items...), page.NextPageToken != "", err
	})
}

func (r resource[Spec]) id() string { return r.Metadata.ID }

func (k collection[Spec]) list(ctx context.Context, api *rest.Client, parent string) ([]resource[Spec], error) {
	return list(ctx, api, string(k), url.Values{"parentId": {parent}}, resource[Spec].id)
}

func (k collection[Spec]) pathOf(id string) string { return string(k) + rest.Path(id) }

// named returns the zero value if there is no resource of that name.
func (k collection[Spec]) named(ctx context.Context, api *rest.Client, parent, name string) (resource[Spec], error) {
	all, err := k.list(ctx, api, parent)
	if i := slices.IndexFunc(all, func(r resource[Spec]) bool { return r.Metadata.Name == name }); i >= 0 {
		return all[i], nil
	}
	return resource[Spec]{}, err
}

// create waits for a resource to be made. That it exists already is no error, and gives no ID.
func (k collection[Spec]) create(ctx context.Context, api *rest.Client, meta metadata, spec Spec) (id string, _ error) {
	op, err := rest.Do[operation](ctx, api, rest.Post(string(k), resource[Spec]{Metadata: meta, Spec: spec}))
	if exists(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return op.ResourceID, op.await(ctx, api, string(k))
}

// ensure returns the ID of the resource with a name, which it makes if need be.
func (k collection[Spec]) ensure(ctx context.Context, api *rest.Client, meta metadata, spec Spec) (id string, _ error) {
	unlisted := errors.New(meta.Name + " exists, but is not listed")
	err := vm.Retry(ctx, time.Minute, func(err error) bool { return errors.Is(err, unlisted) }, func() error {
		found, err := k.named(ctx, api, meta.ParentID, meta.Name)
		if id = found.id(); err != nil || id != "" {
			return err
		} else if id, err = k.create(ctx, api, meta, spec); err != nil || id != "" {
			return err
		}
		return unlisted
	})
	return id, err
}

// remove waits for a resource to go. One that was in use a moment ago may be refused for a while.
func (k collection[Spec]) remove(ctx context.Context, api *rest.Client, id string) error {
	isBusy := func(err error) bool { return rest.Failure(err).Mentions(failedPrecondition, aborted) }
	return vm.Retry(ctx, 2*time.Minute, isBusy, func() error {
		op, err := rest.Do[operation](ctx, api, rest.Delete(k.pathOf(id)))
		if rest.StatusOf(err) == http.StatusNotFound {
			return nil
		} else if err != nil {
			return err
		}
		return op.await(ctx, api, string(k))
	})
}

// sharedBy describes something that a cluster's machines share.
func sharedBy(ref provider.Ref) metadata {
	return metadata{ParentID: ref.Scope, Name: vm.Label(ref), Labels: map[string]string{vm.ClusterLabel: ref.CloudName}}
}

// removeShared removes what was made with sharedBy, and nothing of the same name that was not. First, if set, is given each ID.
func (k collection[Spec]) removeShared(ctx context.Context, api *rest.Client, ref provider.Ref, first func(id string) error) error {
	all, err := k.list(ctx, api, ref.Scope)
	for _, r := range all {
		if r.Metadata.Labels[vm.ClusterLabel] != ref.CloudName {
			continue
		}
		if first != nil {
			err = first(r.id())
		}
		if err == nil {
			err = k.remove(ctx, api, r.id())
		}
		if err != nil {
			return fmt.Errorf("deleting %s: %w", r.id(), err)
		}
	}
	return err
}

// statusOf reads the part of a resource's status that is of interest. What does not fit is left out, so that it fails no listing.
func statusOf[Status, Spec any](r resource[Spec]) (status Status) {
	_ = json.Unmarshal(r.Status, &status)
	return status
}

func byAge[Spec any](a, b resource[Spec]) int {
	return a.Metadata.CreatedAt.Time().Compare(b.Metadata.CreatedAt.Time())
}
