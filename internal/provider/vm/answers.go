package vm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/aloft-run/aloft/internal/provider"
)

// answerLasts is long enough for one round of failover to ask each question once, and shorter than the pause between rounds.
const answerLasts = 25 * time.Second

// Answers keeps a cloud's recent answers by question, such as the quotas of each region, so that failover need not ask
// again in each place. The zero value is ready.
type Answers[T any] struct {
	asking singleflight.Group
	kept   sync.Map
}

type answer[T any] struct {
	value T
	err   error
	shape string
	at    time.Time
}

// Get calls ask, unless the question is being asked or was lately. A failure is kept too, so that it delays a launch only once.
func (a *Answers[T]) Get(question string, ask func() (T, error)) (T, error) {
	return a.get(question, "", ask)
}

// Make is Get for an object that Prepare makes for a new cluster. It builds again if the object was last given another
// shape, or if that failed. A nil Answers builds each time.
func (a *Answers[T]) Make(ref provider.Ref, object, shape string, build func() (T, error)) (T, error) {
	if a == nil || ref.Launch == "" {
		return build()
	}
	question := fmt.Sprintln(ref.CloudName, ref.Launch, object)
	value, err := a.get(question, shape, build)
	if err != nil {
		a.kept.Delete(question)
	}
	return value, err
}

// Forget is for Sweep, which removes what Make has built.
func (a *Answers[T]) Forget() {
	if a != nil {
		a.kept.Clear()
	}
}

func (a *Answers[T]) get(question, shape string, ask func() (T, error)) (T, error) {
	got, _, _ := a.asking.Do(question+shape, func() (any, error) {
		kept, _ := a.kept.Load(question)
		if known, ok := kept.(answer[T]); ok && known.shape == shape && time.Since(known.at) < answerLasts {
			return known, nil
		}
		value, err := ask()
		fresh := answer[T]{value, err, shape, time.Now()}
		if !errors.Is(err, context.Canceled) { // that is the asker's doing, and no answer
			a.kept.Store(question, fresh)
		}
		return fresh, nil
	})
	return got.(answer[T]).value, got.(answer[T]).err
}
