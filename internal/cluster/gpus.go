package cluster

import (
	"context"
	"fmt"
	"math"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/hardware/driver"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// gpusOf is what the agents are to test. Devices such as TPUs are not GPUs, and are not tested.
func gpusOf(offer provider.Offer) wire.GPUs {
	maker := accelerator.Maker(offer.Accelerator.Name)
	if offer.Accelerator.Count == 0 || maker != driver.NVIDIA && maker != driver.AMD && maker != "" {
		return wire.GPUs{}
	}
	return wire.GPUs{Count: int(math.Ceil(offer.Accelerator.Count)), Maker: maker}
}

// checkGPUs fails a new cluster whose GPUs do not answer, as its task would run on the CPU while they are billed.
func (m *Manager) checkGPUs(ctx context.Context, c *store.Cluster, t *task.Task, events event.Sink) error {
	if !HasGPUs(c) {
		return nil
	}
	return events.Step("Checking the GPUs", func() error {
		var faults []wire.GPUFault
		err := m.onHead(ctx, c, func(head node.Client) (err error) {
			faults, err = head.CheckGPUs(ctx)
			return err
		})
		if err != nil {
			return provider.Errorf(provider.ThisOffer, "checking the GPUs: %w", err)
		}
		for _, fault := range faults {
			if fault.Damaged {
				found := wire.Finding{Cause: wire.BadGPU, Node: fault.Node, Text: fault.Problem}
				_, _ = m.MarkBadNode(ctx, c, found, 0) // without it, the next launch only fails this check again
			}
		}
		return checkGPUReports(c, t, faults, events)
	})
}

func checkGPUReports(c *store.Cluster, t *task.Task, faults []wire.GPUFault, events event.Sink) error {
	image := c.Request.Resources.Image
	// The user of such an image may mean to install the driver, in setup or by hand.
	mayInstall := (c.Offer.NoDriver || len(image.Machine) > 0) && image.Container == "" && (t.Setup != "" || t.Run == "")
	var warning string
	for _, fault := range faults {
		who := wire.NodeName(fault.Node)
		n, _ := findNode(c.Nodes, fault.Node)
		if n.Host != "" {
			who += " (on " + n.Host + ")"
		}
		problem := fmt.Sprintf("the GPUs of %s do not answer: %s", who, fault.Problem)
		switch {
		case fault.Damaged:
			return provider.Errorf(provider.ThisOffer, "%s failed its check: %s", who, fault.Problem)
		case !fault.NoDriver:
			return provider.Errorf(provider.ThisOffer, "%s", problem)
		case gpusOf(c.Offer).Maker == "":
			warning = fmt.Sprintf("aloft cannot test a %s, and finds no driver of NVIDIA's or AMD's on %s.", c.Offer.Accelerator.Name, who)
		case mayInstall && (c.Offer.NoDriver || n.Login.Host != ""): // on Kubernetes, a skypilot: image is a container's
			warning = fmt.Sprintf("For now %s. Install the driver, in setup or by hand; until then no job that asks for a GPU will run.", problem)
		case n.Login.Host != "": // a cloud's other machines would boot the same image
			return provider.Errorf(provider.ThisProvider,
				"%s; use an image that has the driver, or name one in image_id and install it in setup", problem)
		default:
			return provider.Errorf(provider.ThisRegion,
				"%s; check that the container runtime hands out the driver, on Kubernetes through runtimeClassName", problem)
		}
	}
	if warning != "" {
		events.Warnf("%s", warning)
	}
	return nil
}

// HasGPUs reports whether a cluster has GPUs that its nodes can read.
func HasGPUs(c *store.Cluster) bool { return gpusOf(c.Offer).Count > 0 }
