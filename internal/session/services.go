package session

import (
	"context"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/controller"
)

// These bound the wait for a load balancer's address: for a service that is being changed, and for a listing.
const (
	AddressWait      = 30 * time.Second
	shortAddressWait = 3 * time.Second
)

// ServiceHost is where the endpoints of services are: on the host with a name, or behind the ports that a controller has opened.
type ServiceHost struct {
	Name   string
	opened func(port int) string
}

// ServiceHostOf finds a server's host. A controller is asked for its addresses once, when the first is needed.
func (s *Session) ServiceHostOf(ctx context.Context, call api.Call, server *Server, patience time.Duration) ServiceHost {
	controller := server.Controller
	if controller == "" {
		if parsed, err := url.Parse(server.Endpoint); err == nil {
			return ServiceHost{Name: parsed.Hostname()}
		}
		return ServiceHost{Name: server.Endpoint}
	}
	addresses := sync.OnceValue(func() map[int]string {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		all, err := s.API.Endpoints(ctx, call, api.OnCluster{Cluster: controller}, nil)
		if err != nil && ctx.Err() != nil {
			s.Notes().Warnf("The controller has no address yet; `%s status --endpoints %s` waits for one, or says why there is none.",
				s.Program, controller)
		} else if err != nil {
			s.Notes().Warnf("The controller's address is not known: %v", err)
		}
		return all
	})
	return ServiceHost{Name: controller, opened: func(port int) string {
		all := addresses()
		if all[port] == "" {
			s.Notes().Notef("Port %d cannot be reached from outside; `%s port-forward %s %[1]d` reaches it.", port, s.Program, controller)
		}
		return all[port]
	}}
}

// EndpointOf is empty for a pool, and for a service that has no address yet.
func EndpointOf(state *api.ServiceState, host ServiceHost) string {
	if state.Port == 0 {
		return ""
	}
	address := net.JoinHostPort(host.Name, strconv.Itoa(state.Port))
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

// ListServices also makes sure that, if there are any, their controller runs, as it may not after a reboot.
func (s *Session) ListServices(
	ctx context.Context, call api.Call, req api.ServicesRequest,
) (states []api.ServiceState, host ServiceHost, err error) {
	placed, err := s.Controller(ctx, call, KindFor(req.Pools), controller.IfRunning) // one that is stopped keeps none
	if err != nil {
		return nil, host, err
	} else if placed != nil {
		states, err = placed.Services(ctx, call, req, s.Notes())
		return states, s.ServiceHostOf(ctx, call, placed, shortAddressWait), err
	}
	if states, err = s.API.Services(ctx, call, req, s.Notes()); err != nil || len(states) == 0 {
		return states, host, err
	}
	server, err := s.Background(ctx)
	if err != nil {
		return nil, host, err
	}
	return states, s.ServiceHostOf(ctx, call, server, shortAddressWait), nil
}
