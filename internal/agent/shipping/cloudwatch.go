package shipping

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"strconv"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

// The limit on one call of PutLogEvents, and what each event counts towards it beyond its message.
const (
	maxPutBytes   = 1 << 20
	eventOverhead = 26
)

type cloudWatch struct {
	wire.CloudWatch
	web      client
	endpoint string
	key      func(context.Context) (wire.AWSKey, error)
}

func newCloudWatch(web client, endpoint string, settings wire.CloudWatch) cloudWatch {
	return cloudWatch{settings, web, endpoint, renewing(func(ctx context.Context) (wire.AWSKey, error) {
		if settings.Key.ID != "" {
			return settings.Key, nil
		}
		return ownAWSKey(ctx, web, settings.Region)
	})}
}

type logEvent struct {
	Time    int64  `json:"timestamp"`
	Message string `json:"message"`
}

// logsCall is the body of each of the three calls.
type logsCall struct {
	Group  string     `json:"logGroupName"`
	Stream string     `json:"logStreamName,omitempty"`
	Events []logEvent `json:"logEvents,omitempty"`
}

// send writes each line as a JSON object, as CloudWatch has no labels but finds the fields of those.
func (c cloudWatch) send(ctx context.Context, b batch) error {
	put, size, fields := logsCall{Group: c.Group, Stream: c.StreamPrefix + b.name}, 0, maps.Clone(b.labels)
	for _, l := range b.lines {
		fields["log"], fields["offset"] = l.text, strconv.FormatInt(l.offset, 10)
		message, _ := json.Marshal(fields) // strings always encode
		if size += len(message) + eventOverhead; size > maxPutBytes {
			if err := c.put(ctx, put); err != nil {
				return err
			}
			put.Events, size = nil, len(message)+eventOverhead
		}
		put.Events = append(put.Events, logEvent{b.time.UnixMilli(), string(message)})
	}
	return c.put(ctx, put)
}

// put makes the stream, and its group, when they turn out to be missing.
func (c cloudWatch) put(ctx context.Context, put logsCall) error {
	const missing = "ResourceNotFoundException"
	err := c.call(ctx, "PutLogEvents", put)
	if !isRefusal(err, missing) {
		return err
	}
	stream := logsCall{Group: put.Group, Stream: put.Stream}
	if err = c.call(ctx, "CreateLogStream", stream); isRefusal(err, missing) && c.CreateGroup {
		if err = c.call(ctx, "CreateLogGroup", logsCall{Group: put.Group}); err == nil {
			err = c.call(ctx, "CreateLogStream", stream)
		}
	}
	if err != nil {
		return err
	}
	return c.call(ctx, "PutLogEvents", put)
}

func (c cloudWatch) call(ctx context.Context, action string, body logsCall) error {
	key, err := c.key(ctx)
	if err != nil {
		return err
	}
	req := postJSON(c.endpoint, body)
	req.headers["Content-Type"], req.headers["X-Amz-Target"] = "application/x-amz-json-1.1", "Logs_20140328."+action
	sign(req, key, c.Region, "logs", time.Now())
	answer, err := ask[struct{ RejectedLogEventsInfo map[string]int }](ctx, c.web, req)
	switch {
	case isRefusal(err, "ResourceAlreadyExistsException"): // another node was quicker
		return nil
	case len(answer.RejectedLogEventsInfo) > 0:
		return errors.New("CloudWatch rejected the lines' times; check the node's clock")
	}
	return err
}
