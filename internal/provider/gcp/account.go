package gcp

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	// fullScope leaves it to an account's roles to say what it may do.
	fullScope    = "https://www.googleapis.com/auth/cloud-platform"
	loggingScope = "https://www.googleapis.com/auth/logging.write"
	// defaultAccount stands for the project's default service account, which in older projects may edit everything.
	defaultAccount = "default"
	// accountDelay is how long Compute Engine may not know of a new service account.
	accountDelay = 90 * time.Second
)

// machineAccount is the service account that a cluster's machines run as. Its email is empty if they have none.
type machineAccount struct {
	email string
	isNew bool
}

type newAccount struct {
	ID      string `json:"accountId"`
	Details struct {
		Name        string `json:"displayName"`
		Description string `json:"description"`
	} `json:"serviceAccount"`
}

// accountFor returns the default account only to a user who asks for it. Any other gets an account of their own with no role in
// the project, which is made at their first launch and then kept. One who may not make it gets none.
func (c *cloud) accountFor(ctx context.Context, order vm.Order) (machineAccount, error) {
	if order.Settings.RemoteIdentity.For(order.Ref.Name) == config.ServiceAccount {
		return machineAccount{email: defaultAccount}, nil
	}
	return c.accounts.Get(projectOf(order.Ref.Place)+" "+order.Ref.OwnerID, func() (machineAccount, error) { return c.ownAccount(ctx, order) })
}

func accountID(ref provider.Ref) string {
	return fmt.Sprintf("aloft-%.6x", sha256.Sum256([]byte(ref.OwnerID)))
}

func (c *cloud) ownAccount(ctx context.Context, order vm.Order) (machineAccount, error) {
	project, wanted := projectOf(order.Ref.Place), newAccount{ID: accountID(order.Ref)}
	wanted.Details.Name = fmt.Sprintf("aloft machines of %.20s", order.Ref.OwnerName)
	wanted.Details.Description = "Lets each of these machines delete itself when idle. It needs no role in the project."
	account, accounts := machineAccount{email: emailOf(wanted.ID, project)}, rest.Path("projects", project, "serviceAccounts")

	err := c.iam.Send(ctx, rest.Request{Method: http.MethodGet, Path: accounts + rest.Path(account.email)})
	if status := rest.StatusOf(err); status == http.StatusNotFound || status == http.StatusForbidden { // IAM answers either for an absent one
		account.isNew, err = true, c.iam.Send(ctx, rest.Post(accounts, wanted))
	}
	switch status := rest.StatusOf(err); {
	case err == nil, status == http.StatusConflict:
		return account, nil
	case status/100 == 4 && status != http.StatusUnauthorized: // a right, the API, a policy or the quota
		return machineAccount{}, nil
	}
	return machineAccount{}, fmt.Errorf("making the machines' service account: %w", classify(err))
}

// emailOf allows for a project that is scoped to a domain, as in example.com:name.
func emailOf(id, project string) string {
	if domain, name, scoped := strings.Cut(project, ":"); scoped {
		project = name + "." + domain
	}
	return id + "@" + project + ".iam.gserviceaccount.com"
}

// attach creates a machine with the account. If the user turns out not to be allowed to use their own, it creates one without.
func (a machineAccount) attach(ctx context.Context, create func([]serviceAccount) error) error {
	none := []serviceAccount{} // left out, they would be those of a machine image
	if a.email == "" {
		return create(none)
	}
	var patience time.Duration
	if a.isNew {
		patience = accountDelay
	}
	id, _, _ := strings.Cut(a.email, "@")
	isRefused := func(err error) bool {
		return err != nil && a.email != defaultAccount && strings.Contains(err.Error(), id)
	}
	err := vm.Retry(ctx, patience, isRefused, func() error { return create([]serviceAccount{{Email: a.email, Scopes: []string{fullScope}}}) })
	if isRefused(err) {
		return create(none)
	}
	return err
}

// tpuMayUseAccount reports whether a TPU may act as the default account. It can end itself in no other way:
// no role can be granted on one TPU, and it is billed while it is powered off.
func (c *cloud) tpuMayUseAccount(settings config.Cloud, cluster string) bool {
	identity := settings.RemoteIdentity.For(cluster)
	return identity == config.ServiceAccount || identity != config.NoUpload && !c.env.Team
}
