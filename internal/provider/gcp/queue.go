package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// queueFor is how long a request waits for TPUs. Google is told, so that it lapses even if aloft is killed.
const queueFor = 30 * time.Minute

// queuedResource is a request for a TPU, as it is both sent and listed. It and its node have
// the same name, and count as one machine: the request is what there is to wait for and to delete.
type queuedResource struct {
	TPU struct {
		Specs []nodeSpec `json:"nodeSpec"`
	} `json:"tpu"`
	Spot   *struct{} `json:"spot,omitempty"`
	Policy struct {
		ValidFor string `json:"validUntilDuration"`
	} `json:"queueingPolicy"`

	Name    string    `json:"name,omitempty"`
	Created time.Time `json:"createTime,omitzero"`
	Status  struct {
		State      string
		FailedData struct{ Error struct{ Message string } }
	} `json:"state,omitzero"`
}

type nodeSpec struct {
	Parent string  `json:"parent"`
	ID     string  `json:"nodeId"`
	Node   tpuNode `json:"node"`
}

func (c *cloud) enqueuer(order vm.Order, node tpuNode) vm.Create {
	location := locationOf(order.Ref.Place)
	return func(ctx context.Context, name string) error {
		var request queuedResource
		request.TPU.Specs = []nodeSpec{{Parent: location[1:], ID: name, Node: node}}
		request.Policy.ValidFor = fmt.Sprintf("%.0fs", queueFor.Seconds())
		if order.Offer.Spot {
			request.Spot = &struct{}{}
		}
		return c.changeTPU(ctx, rest.Request{
			Method: http.MethodPost, Path: location + "/queuedResources", Query: url.Values{"queuedResourceId": {name}}, Body: request,
		})
	}
}

func (q *queuedResource) nodeName() string {
	return strings.Replace(q.Name, "/queuedResources/", "/nodes/", 1)
}

// describe takes the node that the request has been given, or nil.
func (q *queuedResource) describe(node *tpuNode) vm.Machine {
	if node == nil {
		node = &tpuNode{Name: q.nodeName(), State: q.Status.State}
		for _, spec := range q.TPU.Specs {
			node.AcceleratorType, node.Labels = spec.Node.AcceleratorType, spec.Node.Labels
		}
	}
	m := node.describe()
	m.ID, m.Created, m.Within, m.Spot = q.Name+"@"+q.Created.UTC().Format(time.RFC3339Nano), q.Created, withinQueue, q.Spot != nil
	switch q.Status.State {
	case "ACTIVE":
	case "ACCEPTED", "WAITING_FOR_RESOURCES":
		m.State, m.Detail = vm.Pending, "waiting in Google's queue"
	case "CREATING", "PROVISIONING":
		m.State, m.Detail, m.Held = vm.Pending, strings.ToLower(q.Status.State), true
	case "FAILED":
		why := cmp.Or(q.Status.FailedData.Error.Message, "Google gives no reason")
		m.State, m.Detail, m.Fault = vm.Dead, "failed: "+why, refusal(errors.New("the queued request failed: "+why))
	case "SUSPENDED": // its node is gone, but it takes up quota until it is deleted
		m.State, m.Detail = vm.Dead, "suspended, as after a preemption"
	case "SUSPENDING", "DELETING":
		m.State, m.Detail = vm.Deleting, strings.ToLower(q.Status.State)
	default:
		m.State, m.Detail = vm.Pending, strings.ToLower(q.Status.State)
	}
	return m
}
