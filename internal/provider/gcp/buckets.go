package gcp

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// GrantBuckets implements vm.BucketGranter, with a role on each bucket alone.
// The role stays when the cluster is gone, as the user's other clusters run as the same account.
func (c *cloud) GrantBuckets(
	ctx context.Context, ref provider.Ref, machines []vm.Machine, grants []provider.BucketGrant,
) (delay time.Duration, _ error) {
	account := emailOf(accountID(ref), projectOf(ref.Place))
	if len(machines) == 0 || machines[0].Principal != account {
		return 0, provider.ErrNoGrants
	}
	for _, grant := range grants {
		role, path := "roles/storage.objectViewer", rest.Path("b", grant.Name, "iam")
		if grant.Write {
			role = "roles/storage.objectUser"
		}
		wasCrossed := func(err error) bool { return rest.StatusOf(err) == http.StatusPreconditionFailed }
		err := vm.Retry(ctx, time.Minute, wasCrossed, func() error {
			current, err := rest.Get[policy](ctx, c.storage, path, url.Values{"optionsRequestedPolicyVersion": {"3"}})
			if err != nil || !current.set(role, account, true) {
				return err
			}
			return c.storage.Send(ctx, rest.Request{Method: http.MethodPut, Path: path, Body: current})
		})
		if err != nil {
			return 0, fmt.Errorf("giving %s the role %s on gs://%s: %w", account, role, grant.Name, err)
		}
	}
	return grantDelay, nil
}
