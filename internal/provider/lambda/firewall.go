package lambda

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	regionWithoutFirewall = "us-south-1"
	firewallPath          = "/firewall-rules"
	firewallWrites        = 4
)

type rule struct {
	Protocol string `json:"protocol"`
	Ports    [2]int `json:"port_range"`
	Source   string `json:"source_network"`
	// Description says whose it is.
	Description string `json:"description"`
}

// setPorts makes a cluster's rules just those for some ports. A write replaces all the rules of the
// account, so the others go back untouched, and the result is read again in case another write crossed it.
func (c *cloud) setPorts(ctx context.Context, ref provider.Ref, ports []task.PortRange) error {
	var wanted []rule
	for _, p := range ports {
		wanted = append(wanted, rule{"tcp", [2]int{p.First, p.Last}, "0.0.0.0/0", vm.Label(ref)})
	}
	for writes := 0; ; writes++ {
		all, err := list(ctx, &c.Client, firewallPath, func(rule json.RawMessage) string { return string(rule) })
		if err != nil {
			return fmt.Errorf("reading the firewall: %w", err)
		}
		var own []rule
		rules := []any{}
		for _, raw := range all {
			if r := (rule{}); json.Unmarshal(raw, &r) == nil && r.Description == vm.Label(ref) {
				own = append(own, r)
			} else {
				rules = append(rules, raw)
			}
		}
		if slices.SortFunc(own, func(a, b rule) int { return a.Ports[0] - b.Ports[0] }); slices.Equal(own, wanted) {
			return nil
		} else if writes == firewallWrites {
			return errors.New("the firewall does not keep its rules; something else may be changing them")
		}
		for _, r := range wanted {
			rules = append(rules, r)
		}
		if err := c.Send(ctx, rest.Request{Method: http.MethodPut, Path: firewallPath, Body: map[string][]any{"data": rules}}); err != nil {
			return fmt.Errorf("changing the firewall: %w", err)
		}
	}
}
