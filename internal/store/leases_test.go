package store

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestWorkThatARecallInterruptsSaysWhy(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		s, err := Open(t.Context(), dir)
		check(t, err)
		defer s.Close()
		err = s.WithDirectLaunch(t.Context(), "dev", "ada", func(ctx context.Context, id string) error {
			check(t, s.RecallLease(ctx, id, "dev"))
			<-ctx.Done()
			return s.CheckDirectLaunch(ctx, id)
		})
		if !errors.Is(err, ErrLeaseRecalled) {
			t.Errorf("got %v", err)
		}
	})
}
