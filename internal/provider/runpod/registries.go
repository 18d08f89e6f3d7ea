package runpod

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/wire"
)

// registry is a login that the account keeps, for a pod to pull its image with.
type registry struct{ ID, Name string }

func (c *cloud) registries(ctx context.Context) ([]registry, error) {
	reply, err := rest.Get[struct{ Registries []registry }](ctx, &c.Client, "/registries", nil)
	if err != nil {
		return nil, fmt.Errorf("listing registry logins: %w", err)
	}
	return reply.Registries, nil
}

func registryPrefix(ref provider.Ref) string { return vm.Label(ref) + "_" }

// ensureRegistry returns the ID of a stored login. One cannot be read back, so its name says what it holds.
func (c *cloud) ensureRegistry(ctx context.Context, order vm.Order, login *wire.RegistryAuth) (string, error) {
	if login == nil {
		return "", nil
	}
	name := fmt.Sprintf("%s%.3x", registryPrefix(order.Ref), sha256.Sum256(fmt.Appendln(nil, order.PublicKey, *login)))
	stored, err := c.registries(ctx)
	if err != nil {
		return "", err
	}
	for _, r := range stored {
		if r.Name == name {
			return r.ID, nil
		}
	}
	made, err := rest.Do[registry](ctx, &c.Client, rest.Request{
		Method: http.MethodPost, Path: "/registries", Secret: login.Password,
		Body: map[string]string{"name": name, "username": login.Username, "password": login.Password},
	})
	if err != nil {
		return "", fmt.Errorf("storing the registry's login: %w", err)
	}
	return made.ID, nil
}

func (c *cloud) Sweep(ctx context.Context, ref provider.Ref) error {
	stored, err := c.registries(ctx)
	isInUse := func(err error) bool { return rest.StatusOf(err) == http.StatusBadRequest }
	for _, r := range stored {
		if !strings.HasPrefix(r.Name, registryPrefix(ref)) {
			continue
		}
		remove := func() error { return c.Remove(ctx, rest.Delete(rest.Path("registries", r.ID))) }
		if err := vm.Retry(ctx, time.Minute, isInUse, remove); err != nil {
			return fmt.Errorf("removing the registry login %s: %w", r.Name, err)
		}
	}
	return err
}
