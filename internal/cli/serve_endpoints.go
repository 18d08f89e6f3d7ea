package cli

import (
	"context"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/session"
)

// These bound the wait for a load balancer's address: for a service that is being changed, and for a listing.
const (
	addressWait      = 30 * time.Second
	shortAddressWait = 3 * time.Second
)

// serviceHost is where the endpoints of services are: on the host with a name, or behind the ports that a controller has opened.
type serviceHost struct {
	name   string
	opened func(port int) string
}

// serviceHostOf finds a server's host. A controller is asked for its addresses once, when the first is needed.
func (a *app) serviceHostOf(ctx context.Context, call api.Call, server *session.Server, patience time.Duration) serviceHost {
	controller := server.Controller
	if controller == "" {
		if parsed, err := url.Parse(server.Endpoint); err == nil {
			return serviceHost{name: parsed.Hostname()}
		}
		return serviceHost{name: server.Endpoint}
	}
	addresses := sync.OnceValue(func() map[int]string {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		all, err := a.api.Endpoints(ctx, call, api.OnCluster{Cluster: controller}, nil)
		if err != nil && ctx.Err() != nil {
			a.notes().Warnf("The controller has no address yet; `%s status --endpoints %s` waits for one, or says why there is none.",
				a.program, controller)
		} else if err != nil {
			a.notes().Warnf("The controller's address is not known: %v", err)
		}
		return all
	})
	return serviceHost{name: controller, opened: func(port int) string {
		all := addresses()
		if all[port] == "" {
			a.notes().Notef("Port %d cannot be reached from outside; `%s port-forward %s %[1]d` reaches it.", port, a.program, controller)
		}
		return all[port]
	}}
}

// endpointOf is empty for a pool, and for a service that has no address yet.
func endpointOf(state *api.ServiceState, host serviceHost) string {
	if state.Port == 0 {
		return ""
	}
	address := net.JoinHostPort(host.name, strconv.Itoa(state.Port))
	if host.opened != nil {
		address = host.opened(state.Port)
	}
	switch {
	case address == "" || strings.Contains(address, "://"):
		return address
	case state.TLS:
		return "https://" + address
	}
	return "http://" + address
}
