package node

import (
	"context"
	"encoding/json"
	"io"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/wire"
)

// AttachBucket copies or mounts a bucket on every node.
func (c Client) AttachBucket(ctx context.Context, bucket wire.Bucket, events event.Sink) error {
	_, err := wire.AttachBucket.Stream(ctx, c.Conn, bucket, passEvents(events))
	return err
}

// FlushMounts waits until the buckets have all that the nodes have written to them. It may fail with wire.Unsent.
func (c Client) FlushMounts(ctx context.Context, events event.Sink) error {
	_, err := wire.FlushMounts.Stream(ctx, c.Conn, wire.None{}, passEvents(events))
	return err
}

func passEvents(events event.Sink) func(io.ReadWriter) error {
	return func(stream io.ReadWriter) error {
		for reports := json.NewDecoder(stream); reports.More(); {
			var e event.Event
			if err := reports.Decode(&e); err != nil {
				return err
			}
			events.Send(event.Event{Kind: e.Kind, Text: e.Text, Done: e.Done, Total: e.Total}) // by this machine's clock
		}
		return nil
	}
}
