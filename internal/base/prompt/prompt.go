// Package prompt lets work below the command line run a program that asks the user something, without progress being drawn over it.
package prompt

import "context"

type contextKey struct{}

// With returns a context in which Begin calls pause.
func With(ctx context.Context, pause func() (resume func())) context.Context {
	return context.WithValue(ctx, contextKey{}, pause)
}

// Begin keeps the terminal still until the function that it returns is called.
func Begin(ctx context.Context) (end func()) {
	if pause, ok := ctx.Value(contextKey{}).(func() func()); ok {
		return pause()
	}
	return func() {}
}
