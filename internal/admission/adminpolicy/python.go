package adminpolicy

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
)

const (
	// pythonVar names the Python that runs a policy.
	pythonVar = "ALOFT_PYTHON"
	// maxInterpreters is how many questions are answered at once, and turnTimeout how long another waits for its turn.
	maxInterpreters = 4
	turnTimeout     = 2 * time.Minute
	// interpreterLife is how long an interpreter is given questions, and so how soon a changed policy takes effect.
	interpreterLife = time.Minute
)

// Interpreters runs policies that are Python classes, and keeps their processes for the next question. The zero value is ready.
type Interpreters struct {
	prepare sync.Once
	// turns has an element for each interpreter that is answering.
	turns chan struct{}

	mu     sync.Mutex
	idle   []*interpreter
	closed bool
}

// post is to a class what a POST is to a URL.
func (in *Interpreters) post(ctx context.Context, class string, vars environ.Vars, body []byte) (status int, reply []byte, err error) {
	executable, _ := os.Executable() // without it, PATH decides
	python, err := findPython(vars, executable)
	if err != nil {
		return 0, nil, err
	}
	in.prepare.Do(func() { in.turns = make(chan struct{}, maxInterpreters) })
	select {
	case in.turns <- struct{}{}:
		defer func() { <-in.turns }()
	case <-time.After(turnTimeout):
		return 0, nil, fmt.Errorf("it was busy with other requests for %s; make it faster, or serve it at a URL", turnTimeout)
	case <-ctx.Done():
		return 0, nil, context.Cause(ctx)
	}

	p, err := in.take(ctx, recipe{python, class, vars.List()})
	if err != nil {
		return 0, nil, err
	}
	status, reply, err = p.exchange(ctx, body)
	if err == nil && status == http.StatusInternalServerError {
		err = fmt.Errorf("%.2000s", unquote(reply))
	}
	in.release(p, err == nil)
	return status, reply, err
}

// findPython prefers the Python that has this program's wheel, as pip puts the two in one folder.
func findPython(vars environ.Vars, executable string) (string, error) {
	if named := vars[pythonVar]; named != "" {
		return vars.ExpandHome(named), nil
	}
	if resolved, err := filepath.EvalSymlinks(executable); err == nil {
		if beside := (environ.Vars{"PATH": filepath.Dir(resolved)}).LookPath("python3"); beside != "" {
			return beside, nil
		}
	}
	if found := vars.LookPath("python3"); found != "" {
		return found, nil
	}
	return "", fmt.Errorf("there is no python3 beside aloft or on PATH; set %s to a Python that has aloft's wheel and the policy", pythonVar)
}

// take returns an idle interpreter that was started in the same way, or else a new one. The caller has a turn.
func (in *Interpreters) take(ctx context.Context, r recipe) (*interpreter, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for i, p := range slices.Backward(in.idle) {
		if p.python == r.python && p.class == r.class && slices.Equal(p.env, r.env) && !p.hasExited() {
			in.idle = slices.Delete(in.idle, i, i+1)
			p.expiry.Stop()
			return p, nil
		}
	}
	if len(in.idle) > 0 && len(in.idle)+len(in.turns) > maxInterpreters {
		in.retire(in.idle[0])
	}
	return startInterpreter(ctx, r)
}

func (in *Interpreters) release(p *interpreter, isSound bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	left := interpreterLife - time.Since(p.born)
	if !isSound || in.closed || left <= 0 {
		p.stop()
		return
	}
	in.idle = append(in.idle, p)
	p.expiry = time.AfterFunc(left, func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.retire(p)
	})
}

// retire stops an interpreter if it is idle. The caller holds mu.
func (in *Interpreters) retire(p *interpreter) {
	if i := slices.Index(in.idle, p); i >= 0 {
		in.idle = slices.Delete(in.idle, i, i+1)
		p.expiry.Stop()
		p.stop()
	}
}

// Close stops the idle interpreters now, and the others once they have answered.
func (in *Interpreters) Close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed = true
	for len(in.idle) > 0 {
		in.retire(in.idle[0])
	}
}
