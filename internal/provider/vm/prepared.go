package vm

import (
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

// Prepared keeps what Prepare has lately made for a new cluster, so that failover need not ask for it again in each place.
// The zero value is ready, and a nil one keeps nothing.
type Prepared[T any] struct{ kept sync.Map }

type preparedKey struct{ cloudName, launch, where string }

type preparedValue[T any] struct {
	value T
	shape string
	at    time.Time
}

// Get calls prepare, unless this launch has lately done so for the same place and shape. A failure is not kept.
func (p *Prepared[T]) Get(ref provider.Ref, where, shape string, prepare func() (T, error)) (T, error) {
	if p == nil || ref.Launch == "" {
		return prepare()
	}
	key := preparedKey{ref.CloudName, ref.Launch, where}
	known, _ := p.kept.LoadAndDelete(key)
	if known, ok := known.(preparedValue[T]); ok && known.shape == shape && time.Since(known.at) < answerLasts {
		p.kept.Store(key, known)
		return known.value, nil
	}
	value, err := prepare()
	if err == nil {
		p.kept.Store(key, preparedValue[T]{value, shape, time.Now()})
	}
	return value, err
}

// Forget is for Sweep.
func (p *Prepared[T]) Forget() {
	if p != nil {
		p.kept.Clear()
	}
}
