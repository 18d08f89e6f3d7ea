package api

import (
	"context"
	"crypto/rand"
	"net"
	"slices"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// tokenFor returns the token that a new version's endpoint needs, or "" for none. A service keeps its token through updates.
func (s *Service) tokenFor(ctx context.Context, state *store.Store, name string, service *task.Service) (string, error) {
	// A private address is no protection, as clouds map public ones to it.
	host := s.Accounts.Hosting.Host
	if service == nil || service.Public || service.Authenticates() || host == "localhost" || net.ParseIP(host).IsLoopback() {
		return "", nil
	}
	records, err := state.ServiceVersions(ctx, name, 0)
	if err != nil {
		return "", err
	}
	for _, record := range slices.Backward(records) {
		if v, err := serve.ReadVersion(record); err == nil && v.Token != "" {
			return v.Token, nil
		}
	}
	return rand.Text(), nil
}

// ServiceToken returns the token that aloft has given a service's latest version. It is empty if there is none.
func (s *Service) ServiceToken(ctx context.Context, call Call, req OnService, _ event.Sink) (task.Secret, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return "", err
	}
	service, err := findService(ctx, state, req)
	if err == nil {
		err = call.MayUseService(service)
	}
	if err != nil {
		return "", err
	}
	latest, err := state.ServiceVersions(ctx, req.Name, service.Version-1)
	if err != nil || len(latest) == 0 {
		return "", err
	}
	v, err := serve.ReadVersion(latest[0])
	if err != nil {
		return "", err
	}
	return task.Secret(v.Token), nil
}
