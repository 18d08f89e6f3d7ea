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
)

// addressWait bounds the wait for a load balancer, which a later command may find ready.
const addressWait = 15 * time.Second

// serviceHost is where the endpoints of services are: on the host with a name, or behind the ports that a controller has opened.
type serviceHost struct {
	name   string
	opened func(port int) string
}

func hostOf(endpoint string) serviceHost {
	if parsed, err := url.Parse(endpoint); err == nil {
		return serviceHost{name: parsed.Hostname()}
	}
	return serviceHost{name: endpoint}
}

// hostOn asks for a controller's addresses once, when the first is needed.
func (a *app) hostOn(ctx context.Context, call api.Call, controller string) serviceHost {
	addresses := sync.OnceValues(func() (map[int]string, error) {
		ctx, cancel := context.WithTimeout(ctx, addressWait)
		defer cancel()
		return a.api.Endpoints(ctx, call, api.OnCluster{Cluster: controller}, nil)
	})
	return serviceHost{name: controller, opened: func(port int) string {
		all, err := addresses()
		if err != nil {
			a.asides().Warnf("The controller has no address yet: %v", err)
		}
		if all[port] == "" {
			a.asides().Notef("Port %d cannot be reached from outside; `%s port-forward %s %[1]d` reaches it.", port, a.program, controller)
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
