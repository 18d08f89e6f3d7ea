// Package calllog is the debug log of the calls that aloft makes to providers. The log travels in the context.
// It never holds a header, a body or a script's input, which is where credentials go.
package calllog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	redacted = "<redacted>"
	// shortestHidden is the shortest secret that is masked. Masking a value such as 1 would garble every line.
	shortestHidden = 6
	maxLine        = 400
)

// Log numbers calls, and says when each begins and how it ends. A nil Log does nothing.
type Log struct {
	emit func(line string)

	mu      sync.Mutex
	calls   int
	secrets []string
}

// New returns a log that gives emit one line at a time.
func New(emit func(line string)) *Log { return &Log{emit: emit} }

// Hide masks a value wherever it would appear.
func (l *Log) Hide(secret string) {
	if l == nil || len(secret) < shortestHidden {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.secrets = append(l.secrets, secret)
	// The longest comes first, as one secret may contain another.
	slices.SortFunc(l.secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
}

type contextKey struct{}

// With returns a context whose calls go to a log.
func With(ctx context.Context, l *Log) context.Context {
	return context.WithValue(ctx, contextKey{}, l)
}

func from(ctx context.Context) *Log {
	l, _ := ctx.Value(contextKey{}).(*Log)
	return l
}

// Begin logs the start of a call, and returns the function that logs its end.
func Begin(ctx context.Context, format string, args ...any) (end func(error)) {
	finish := from(ctx).begin(format, args...)
	return func(err error) { finish("done", err) }
}

func (l *Log) begin(format string, args ...any) (end func(answer string, err error)) {
	if l == nil {
		return func(string, error) {}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls++
	number, start := l.calls, time.Now()
	l.say(number, "> "+fmt.Sprintf(format, args...))
	return func(answer string, err error) {
		if errors.Is(err, context.Canceled) { // as every stream ends
			answer = "closed by aloft"
		} else if err != nil {
			answer = "failed: " + err.Error()
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.say(number, fmt.Sprintf("< %s (%s)", answer, time.Since(start).Round(time.Millisecond)))
	}
}

// say needs the lock.
func (l *Log) say(number int, text string) {
	for _, secret := range l.secrets {
		text = strings.ReplaceAll(text, secret, redacted)
	}
	l.emit(fmt.Sprintf("debug %s #%d %.*s", time.Now().Format("15:04:05.000"), number, maxLine, strings.Join(strings.Fields(text), " ")))
}

// Gist is the line of a shell script that says most: the one that sets its arguments, or else its last.
func Gist(script string) string {
	script = strings.TrimSpace(script)
	if _, rest, found := strings.Cut(script, "set -- "); found {
		arguments, _, _ := strings.Cut(rest, "\n")
		return arguments
	}
	return script[strings.LastIndexByte(script, '\n')+1:]
}
