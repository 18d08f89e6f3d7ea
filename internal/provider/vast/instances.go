package vast

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/containernode"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// keyVar holds, in an instance, a key that can only read, start, stop and destroy that instance.
	keyVar = "CONTAINER_API_KEY"
	// scheduleTimeout is how long a host may take to give a stopped instance its GPUs back, if they are free.
	scheduleTimeout = 45 * time.Second
	// uploadTimeout is how long a host may take to upload a log.
	uploadTimeout = 15 * time.Second
	maxLog        = 1 << 20
)

type instance struct {
	ID          rest.Text
	Label       string
	Geolocation string
	// Actual is the container's state, Granted is whether the host has given it its GPUs, and Wanted is what was last asked for.
	Actual  string `json:"actual_status"`
	Granted string `json:"cur_state"`
	Wanted  string `json:"intended_status"`
	Message string `json:"status_msg"`
	IP      string `json:"public_ipaddr"`
	IsBid   bool   `json:"is_bid"`
	// Started is in Unix seconds.
	Started float64 `json:"start_date"`
	// These come in more than one shape, which must not fail a whole listing.
	Ports json.RawMessage
	Env   json.RawMessage `json:"extra_env"`
}

func (i instance) machine() vm.Machine {
	m := vm.Machine{
		ID: string(i.ID), Name: i.Label, Detail: cmp.Or(i.Actual, "waiting for its host"), Launch: i.variable(vm.LaunchVariable),
		Region: countryOf(i.Geolocation), Spot: i.IsBid, Created: time.Unix(int64(i.Started), 0),
	}
	switch isOff := i.Actual == "exited" || i.Actual == "stopped"; {
	case i.Actual == "offline": // the host may never come back
		m.State, m.Detail = vm.Failed, "on a host that has gone offline"
	case i.Granted == "stopped" && (isOff || i.Wanted == "stopped" && i.Actual != "running"):
		m.State, m.Billed, m.Preempted = vm.Stopped, i.Wanted == "running", i.IsBid
	case i.Wanted == "stopped":
		m.State, m.Preempted = vm.Stopping, i.IsBid
	case i.Actual == "running":
		m.State = vm.Running
	}
	if m.Preempted {
		m.Detail = "outbid"
		m.Fault = provider.Errorf(provider.ThisOffer, "the instance was outbid")
	} else if m.State != vm.Running {
		m.Fault = containernode.FaultIn(i.Message)
	}
	var mapped map[string][]struct{ HostPort rest.Text }
	_ = json.Unmarshal(i.Ports, &mapped)
	public := map[int]int{}
	for port, to := range mapped {
		if number, isTCP := strings.CutSuffix(port, "/tcp"); isTCP && len(to) > 0 && m.State == vm.Running {
			public[rest.Text(number).Int()] = to[0].HostPort.Int()
		}
	}
	return m.WithPorts(strings.TrimSpace(i.IP), public)
}

func (i instance) variable(name string) string {
	var pairs [][2]rest.Text
	byName := map[string]rest.Text{}
	_, _ = json.Unmarshal(i.Env, &pairs), json.Unmarshal(i.Env, &byName)
	for _, pair := range pairs {
		if string(pair[0]) == name {
			return string(pair[1])
		}
	}
	return string(byName[name])
}

// List reads pages that begin after an ID, so a deletion cannot hide an instance.
func (c *cloud) List(ctx context.Context, _ provider.Place, _ string) ([]vm.Machine, error) {
	query := url.Values{}
	instances, err := rest.Pages(func(int) ([]instance, bool, error) {
		page, err := rest.Get[struct {
			Instances []instance
			Next      string `json:"next_token"`
		}](ctx, &c.Client, "/v1/instances/", query)
		query.Set("after_token", page.Next)
		return page.Instances, page.Next != "", err
	})
	var machines []vm.Machine
	for _, i := range instances {
		machines = append(machines, i.machine())
	}
	return machines, err
}

func pathOf(m vm.Machine) string { return rest.Path("v0", "instances", m.ID, "") }

func setState(m vm.Machine, state string) rest.Request {
	return rest.Request{Method: http.MethodPut, Path: pathOf(m), Body: map[string]string{"state": state}}
}

// change makes a request of an instance, for which being gone is no failure.
func (c *cloud) change(ctx context.Context, req rest.Request) error {
	reply, err := rest.Do[outcome](ctx, &c.Client, req)
	switch {
	case rest.StatusOf(err) == http.StatusNotFound, reply.Error == "no_such_instance":
		return nil
	case reply.failed():
		return provider.Errorf(provider.ThisOffer, "it was refused: %s", reply)
	}
	return err
}

func (c *cloud) Delete(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	return c.change(ctx, rest.Delete(pathOf(m)))
}

// CanStop implements vm.StopChecker.
func (*cloud) CanStop(offer provider.Offer) error {
	if offer.Spot {
		return errors.New("a spot instance that is stopped cannot be told from one that was outbid")
	}
	return nil
}

func (c *cloud) Stop(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	return c.change(ctx, setState(m, "stopped"))
}

// Start withdraws its request unless the host grants it soon. Vast would keep it, and the instance would start and be billed unseen.
func (c *cloud) Start(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	if m.State == vm.Failed { // it may be running all the same, and must not be stopped
		return errors.New("its host is offline; try again later, or remove the cluster")
	}
	inUse := errors.New("its host has rented the GPUs to someone else; its disk is kept, so try again later")
	err := c.Send(ctx, setState(m, "running"))
	if err == nil {
		err = vm.Retry(ctx, scheduleTimeout, func(err error) bool { return errors.Is(err, inUse) }, func() error {
			reply, err := rest.Get[struct{ Instances instance }](ctx, &c.Client, pathOf(m), nil)
			if err == nil && reply.Instances.Granted != "running" {
				return inUse
			}
			return err
		})
	}
	if err == nil {
		return nil
	}
	withdrawing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if failure := c.Stop(withdrawing, ref, m); failure != nil {
		return fmt.Errorf("%w; it may yet start, so run `aloft stop %s`: %w", err, ref.Name, failure)
	}
	return err
}

// Recipe implements vm.AutostopPreparer, with the key that Vast gives each instance.
func (c *cloud) Recipe(_ context.Context, _ provider.Ref, m vm.Machine, stop bool) (wire.Recipe, error) {
	end, read := c.Describe(rest.Delete(pathOf(m))), c.Describe(rest.Request{Method: http.MethodGet, Path: pathOf(m)})
	if stop {
		end = c.Describe(setState(m, "stopped"))
	}
	end.TokenVar, read.TokenVar = keyVar, keyVar
	const advice = "aloft never gives a host your account's key, so remove autostop and run `aloft down` yourself"
	return wire.Recipe{Calls: []wire.HTTPCall{end}, Proof: &wire.Proof{Call: read, Advice: advice}}, nil
}

// StartLog implements vm.ContainerCloud. The host uploads the log to a store that needs no key.
func (c *cloud) StartLog(ctx context.Context, m vm.Machine) (log string, _ error) {
	if m.Detail == "loading" { // there is no container yet
		return "", nil
	}
	reply, err := rest.Do[struct {
		URL string `json:"result_url"`
	}](ctx, &c.Client, rest.Request{
		Method: http.MethodPut, Path: rest.Path("v0", "instances", "request_logs", m.ID, ""), Body: map[string]string{"tail": "50"},
	})
	if err != nil {
		return "", fmt.Errorf("asking for the instance's log: %w", err)
	}
	err = vm.Retry(ctx, uploadTimeout, func(error) bool { return true }, func() (err error) {
		log, err = c.download(ctx, reply.URL)
		return err
	})
	return log, err
}

func (c *cloud) download(ctx context.Context, address string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	reply, err := c.HTTP().Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return "", fmt.Errorf("downloading the instance's log: %s", reply.Status)
	}
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxLog))
	return string(text), err
}
