package kubeapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"
)

// ErrNoStream means that a script could not be begun or followed to its end, as opposed to having failed.
var ErrNoStream = errors.New("the connection to the pod failed")

// exitMark precedes the exit code with which Run ends a script's output.
const exitMark = "\naloft-exit "

// Run runs a script in a pod's container, and returns what it printed. It succeeds only if the script is known to have.
func (c *Client) Run(ctx context.Context, pod, container, script, input string) (string, error) {
	var stdout, stderr strings.Builder
	err := c.Shell(pod, container)(ctx, "(\n"+script+"\n)\necho '"+exitMark+"'$?", strings.NewReader(input), &stdout, &stderr)
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	output, code, _ := strings.Cut(stdout.String(), exitMark)
	code, ended := strings.CutSuffix(code, "\n")
	switch {
	case !ended:
		err = cmp.Or(err, fmt.Errorf("%w before the script had ended", ErrNoStream))
	case code != "0":
		err = fmt.Errorf("exit code %s", code)
	default:
		return strings.TrimSpace(output), nil
	}
	if complaint := strings.TrimSpace(stderr.String()); complaint != "" {
		err = fmt.Errorf("%w: %s", err, complaint)
	}
	return "", err
}

// Shell returns a function that runs scripts with the sh of a pod's container.
//
// Only a script's own output shows that it ran to its end: client-go takes a stream that was cut for a success,
// and a busy cluster cuts some.
func (c *Client) Shell(pod, container string) func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error {
	return func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error {
		url := c.request("POST", corev1.SchemeGroupVersion).Namespace(c.Namespace).Resource("pods").Name(pod).SubResource("exec").
			Param("container", container).Param("stdin", "true").Param("stdout", "true").Param("stderr", "true").
			Param("command", "sh").Param("command", "-c").Param("command", script).URL()
		websocket, err := remotecommand.NewWebSocketExecutor(c.config, "GET", url.String())
		if err != nil {
			return err
		}
		spdy, err := remotecommand.NewSPDYExecutor(c.config, "POST", url)
		if err != nil {
			return err
		}
		// SPDY comes first, as the API server must translate a WebSocket to it, which
		// doubles its work for an upload. Some gateways pass only WebSockets.
		input := &watchedReader{Reader: stdin}
		executor, err := remotecommand.NewFallbackExecutor(spdy, websocket, func(err error) bool {
			_, ran := errors.AsType[exec.CodeExitError](err)
			return !ran && !input.used.Load() && ctx.Err() == nil
		})
		if err != nil {
			return err
		}
		err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: input, Stdout: stdout, Stderr: stderr})
		if upgrade, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok {
			err = upgrade.Cause
		}
		if err != nil && (apierrors.IsUnauthorized(err) || isPluginFailure(err)) {
			err = c.explain("entering pod "+pod, err)
		}
		if exit, ok := errors.AsType[exec.CodeExitError](err); ok {
			return fmt.Errorf("exit code %d", exit.Code)
		} else if err != nil && rbacDenial.MatchString(err.Error()) {
			return c.explain("entering pod "+pod, err)
		} else if err != nil {
			return fmt.Errorf("%w: %w", ErrNoStream, err)
		}
		return nil
	}
}

// watchedReader notes that it has been read, which shows that a stream was set up.
type watchedReader struct {
	io.Reader
	used atomic.Bool
}

func (r *watchedReader) Read(p []byte) (int, error) {
	r.used.Store(true)
	return r.Reader.Read(p)
}
