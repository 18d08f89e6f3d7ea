package lambda

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	regionWithoutFirewall = "us-south-1"
	rulesetsPath          = "/firewall-rulesets"
	accountRulesPath      = "/firewall-rules"
	accountRulesWrites    = 4
	// releasedWithin is how long a terminated instance can still hold its ruleset.
	releasedWithin = 3 * time.Minute
)

type rule struct {
	Protocol string `json:"protocol"`
	Ports    [2]int `json:"port_range"`
	Source   string `json:"source_network"`
	// Description says whose it is.
	Description string `json:"description"`
}

type reference struct {
	ID string `json:"id"`
}

type ruleset struct {
	ID, Name  string
	Region    region
	Rules     []rule
	Instances []string `json:"instance_ids"`
}

type newRuleset struct {
	Name   string `json:"name"`
	Region string `json:"region"`
	Rules  []rule `json:"rules"`
}

// rulesetsOf returns a cluster's rulesets in a region, or with none in all, as failover leaves one in each that it has tried.
func (c *cloud) rulesetsOf(ctx context.Context, ref provider.Ref, region string) ([]ruleset, error) {
	all, err := list(ctx, &c.Client, rulesetsPath, func(r ruleset) string { return r.ID })
	if err != nil {
		return nil, fmt.Errorf("listing firewall rulesets: %w", err)
	}
	return slices.DeleteFunc(all, func(r ruleset) bool { return r.Name != vm.Label(ref) || region != "" && r.Region.Name != region }), nil
}

// ensureRuleset opens a cluster's ports to its own instances alone, and returns what a new instance must be launched with.
// A ruleset can be attached only then, so a cluster with no ports gets an empty one, to which a later launch can add.
func (c *cloud) ensureRuleset(ctx context.Context, order vm.Order) ([]reference, error) {
	if order.Ref.Region == regionWithoutFirewall {
		return nil, nil
	}
	rules := []rule{}
	for _, ports := range order.Request.Resources.Ports {
		rules = append(rules, rule{"tcp", [2]int{ports.First, ports.Last}, "0.0.0.0/0", vm.Label(order.Ref)})
	}
	found, err := c.rulesetsOf(ctx, order.Ref, order.Ref.Region)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(order.Existing, func(m vm.Machine) bool { return len(found) == 0 || !slices.Contains(found[0].Instances, m.ID) }) {
		return nil, c.checkAccountRules(ctx, order.Ref, rules)
	}
	if len(found) > 0 && slices.Equal(found[0].Rules, rules) {
		return []reference{{found[0].ID}}, nil
	} else if len(found) > 0 {
		change := rest.Request{Method: http.MethodPatch, Path: rulesetsPath + rest.Path(found[0].ID), Body: map[string][]rule{"rules": rules}}
		if err := c.Send(ctx, change); err != nil {
			return nil, fmt.Errorf("changing the firewall ruleset: %w", err)
		}
		return []reference{{found[0].ID}}, nil
	}
	made, failure := rest.Do[struct{ Data reference }](ctx, &c.Client, rest.Request{
		Method: http.MethodPost, Path: rulesetsPath, Body: newRuleset{vm.Label(order.Ref), order.Ref.Region, rules}, Once: true,
	})
	if made.Data.ID != "" {
		return []reference{made.Data}, nil
	} else if rest.Failure(failure).Code == quotaExceeded && len(rules) == 0 {
		return nil, nil
	}
	// The next list says whether it worked, though its reply was lost.
	if found, err = c.rulesetsOf(ctx, order.Ref, order.Ref.Region); len(found) == 0 {
		return nil, fmt.Errorf("making a firewall ruleset: %w", cmp.Or(failure, err, errors.New("it was accepted, but is not listed")))
	}
	return []reference{{found[0].ID}}, nil
}

func (c *cloud) removeRuleset(ctx context.Context, ref provider.Ref) error {
	found, err := c.rulesetsOf(ctx, ref, "")
	isInUse := func(err error) bool { return rest.Failure(err).Code == "firewall-rulesets/firewall-ruleset-in-use" }
	for _, own := range found {
		remove := func() error { return c.Remove(ctx, rest.Delete(rulesetsPath+rest.Path(own.ID))) }
		if err := vm.Retry(ctx, releasedWithin, isInUse, remove); err != nil {
			return fmt.Errorf("deleting the firewall ruleset: %w", err)
		}
	}
	return err
}

// accountRules splits the rules that apply to every instance. Only a cluster that an earlier version launched has any of its own.
func (c *cloud) accountRules(ctx context.Context, ref provider.Ref) (own []rule, others []json.RawMessage, _ error) {
	all, err := list(ctx, &c.Client, accountRulesPath, func(rule json.RawMessage) string { return string(rule) })
	if err != nil {
		return nil, nil, fmt.Errorf("reading the firewall: %w", err)
	}
	others = []json.RawMessage{}
	for _, raw := range all {
		if r := (rule{}); json.Unmarshal(raw, &r) == nil && r.Description == vm.Label(ref) {
			own = append(own, r)
		} else {
			others = append(others, raw)
		}
	}
	return own, others, nil
}

// checkAccountRules refuses to add a port to instances that have no ruleset.
func (c *cloud) checkAccountRules(ctx context.Context, ref provider.Ref, wanted []rule) error {
	own, _, err := c.accountRules(ctx, ref)
	if i := slices.IndexFunc(wanted, func(r rule) bool { return !slices.Contains(own, r) }); err == nil && i >= 0 {
		return provider.Errorf(provider.TheRequest, "cannot open port %d: the instances of %s have no firewall ruleset of their own; "+
			"use `aloft port-forward`, or launch a new cluster", wanted[i].Ports[0], ref.Name)
	}
	return err
}

// removeAccountRules writes the other rules back untouched, and reads the result again in case another write crossed it.
func (c *cloud) removeAccountRules(ctx context.Context, ref provider.Ref) error {
	for range accountRulesWrites {
		own, others, err := c.accountRules(ctx, ref)
		if err != nil || len(own) == 0 {
			return err
		}
		change := rest.Request{Method: http.MethodPut, Path: accountRulesPath, Body: map[string][]json.RawMessage{"data": others}}
		if err := c.Send(ctx, change); err != nil {
			return fmt.Errorf("changing the firewall: %w", err)
		}
	}
	return errors.New("the firewall does not keep its rules; something else may be changing them")
}
