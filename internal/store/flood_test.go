package store

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestALeaseIsRenewedThoughOtherWritesAreHeldUp(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		s, err := Open(t.Context(), dir)
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		err = s.WithLease(t.Context(), "server", "serving", func(ctx context.Context) error {
			for range 2 * maxWriters {
				go func() { _ = s.write(ctx, func() error { time.Sleep(2 * leaseTerm); return nil }) }()
			}
			time.Sleep(5 * leaseTerm)
			if _, isHeld := errors.AsType[*HeldError](s.takeLease(ctx, "server", "rival", "serving")); !isHeld {
				t.Error("the lease has lapsed")
			}
			return context.Cause(ctx)
		})
		if err != nil {
			t.Error(err)
		}
	})
}
