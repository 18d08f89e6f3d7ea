package vm

import (
	"context"
	"slices"
)

// BatchPreparer is a cloud that can be asked for several machines, all or none, so that a zone which has too few bills none.
// It must be Idempotent.
type BatchPreparer interface {
	// PrepareBatch is called in place of Cloud.Prepare.
	PrepareBatch(ctx context.Context, order Order) (CreateBatch, error)
}

// CreateBatch is Create for machines whose indexes are consecutive, in order. A request that is repeated has the same names.
type CreateBatch func(ctx context.Context, names []string) error

// One makes a Create of it.
func (create CreateBatch) One(ctx context.Context, name string) error {
	return create(ctx, []string{name})
}

// AddressAssigner is a cloud with machines that can be given a public address only once they run.
type AddressAssigner interface {
	// AssignAddress is called for a running machine that has none, and needs one. It is idempotent, and Sweep removes what it makes.
	AssignAddress(ctx context.Context, order Order, m Machine) error
}

// batch is the indexes of the machines that one request asks for.
type batch struct{ first, count int }

func (r *machineStarter) prepareCreate(ctx context.Context) (CreateBatch, error) {
	if preparer, ok := r.p.cloud.(BatchPreparer); ok {
		return preparer.PrepareBatch(ctx, r.order)
	}
	create, err := r.p.cloud.Prepare(ctx, r.order)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, names []string) error { return create(ctx, names[0]) }, nil
}

// dueBatches returns the requests to make for the slots that are due. A machine stays in the batch that it was first asked for in,
// as the cloud knows a repeated request only if it is the same.
func (r *machineStarter) dueBatches() (due []*batch) {
	_, takesSeveral := r.p.cloud.(BatchPreparer)
	var open *batch
	for index := range r.slots {
		s := &r.slots[index]
		if !s.due {
			continue
		}
		if s.batch == nil {
			if !takesSeveral || open == nil || open.first+open.count != index {
				open = &batch{first: index}
			}
			open.count++
			s.batch = open
		}
		due = append(due, s.batch)
	}
	return slices.Compact(due)
}
