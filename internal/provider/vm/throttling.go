package vm

import (
	"context"
	"fmt"
	"time"
)

// Patience is how long a call waits out a cloud's throttling. Twenty launches at once take Lambda four minutes.
const Patience = 10 * time.Minute

// extendKey finds, in a context, the function that puts off the end of withAnswerTimeout.
type extendKey struct{}

// withAnswerTimeout ends a context when a cloud has been silent for a time. The pauses that NoteThrottling is told of do not count.
func withAnswerTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(timeout, func() { cancel(context.DeadlineExceeded) })
	extend := func(pause time.Duration) { timer.Reset(pause + timeout) }
	return context.WithValue(ctx, extendKey{}, extend), func() { timer.Stop(); cancel(nil) }
}

// NoteThrottling says that a call is about to pause for a cloud's rate limit, which is no sign that the cloud is down.
func NoteThrottling(ctx context.Context, pause time.Duration) {
	if extend, ok := ctx.Value(extendKey{}).(func(time.Duration)); ok {
		extend(pause)
	}
}

// NotTold is for a StockChecker whose question failed. It keeps the cloud's refusal to answer from counting as a lack of stock.
func NotTold(err error) error {
	return fmt.Errorf("asking what is in stock: %s", err.Error())
}
