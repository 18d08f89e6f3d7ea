package agent

import (
	"context"
	"errors"
	"sync"

	"github.com/aloft-run/aloft/internal/agent/shipping"
	"github.com/aloft-run/aloft/internal/wire"
)

func (n *node) openShipper() *shipping.Shipper {
	return shipping.Open(shipping.Node{
		Dir: n.dir.Path("shipping"), Cluster: n.identity.Cluster, Name: wire.NodeName(n.identity.Index),
		Authorities: n.login.Tools().Installer().Authorities,
		IsRunning:   func(id wire.ProcID) bool { _, running := n.procs.State(id); return running },
		Hold:        func() func() { return n.lifecycle.MarkBusy() },
	})
}

func (n *node) shipLogs(ctx context.Context, settings wire.Shipping) (problem string, err error) {
	changed, err := n.shipper.Configure(settings)
	if err == nil {
		err = n.staged.SetShipping(settings.Endpoint != "")
	}
	if err != nil {
		return "", err
	}
	if changed && n.isHead() {
		if err := n.shipper.SendTestLine(ctx); err != nil {
			problem = err.Error()
		}
	}
	return problem, errors.Join(n.workers.Each(ctx, func(_ int, conn *wire.Conn) error {
		_, err := wire.ShipLogs.Call(ctx, conn, settings)
		return err
	})...)
}

func (n *node) flushLogs(ctx context.Context, req wire.None) (wire.None, error) {
	ctx, cancel := context.WithTimeout(ctx, shipping.FlushTimeout+workerTimeout/2)
	defer cancel()
	var own error
	var flushing sync.WaitGroup
	flushing.Go(func() { own = n.shipper.Flush(ctx) })
	errs := n.workers.Each(ctx, func(_ int, conn *wire.Conn) error {
		_, err := wire.FlushLogs.Call(ctx, conn, req)
		return err
	})
	flushing.Wait()
	return wire.None{}, errors.Join(own, errors.Join(errs...))
}
