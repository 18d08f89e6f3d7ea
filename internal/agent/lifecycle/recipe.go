package lifecycle

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

const stepTimeout = 90 * time.Second

// follow makes one attempt at a recipe.
func follow(ctx context.Context, recipe wire.Recipe, ending wire.Ending) error {
	for _, call := range recipe.Calls {
		if err := send(ctx, call); err != nil {
			return err
		}
	}
	if len(recipe.Command) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	ending.PowerOff = recipe.PowerOff
	input, _ := json.Marshal(ending) // a time and a string always encode
	cmd := exec.CommandContext(ctx, recipe.Command[0], recipe.Command[1:]...)
	cmd.Stdin = bytes.NewReader(input)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // it may have to outlive the agent
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("running %s: %w: %s", recipe.Command[0], err, bytes.TrimSpace(output))
	}
	return nil
}

// send makes a call of a recipe, for which what is not found is gone already.
func send(ctx context.Context, call wire.HTTPCall) error {
	if _, err := fetch(ctx, call); !errors.Is(err, errNotFound) {
		return err
	}
	return nil
}

var errNotFound = errors.New("not found")

// fetch makes a call and returns the start of its reply.
func fetch(ctx context.Context, call wire.HTTPCall) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, call.Method, os.ExpandEnv(call.URL), strings.NewReader(call.Body))
	if err != nil {
		return nil, fmt.Errorf("preparing a request: %w", err)
	}
	req.Header.Set("Content-Type", "application/json")
	for name, value := range call.Headers {
		req.Header.Set(name, value)
	}
	if err := authorise(ctx, req, call); err != nil {
		return nil, fmt.Errorf("getting the node's token: %v", err) //nolint:errorlint // a missing token is not a missing node
	}
	transport := &http.Transport{DisableKeepAlives: true}
	if call.CAFile != "" {
		pem, err := os.ReadFile(call.CAFile)
		if err != nil {
			return nil, fmt.Errorf("reading the API's certificate: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem)
	}
	res, err := transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", call.Method, req.URL.Path, err)
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(res.Body, 64<<10)) // the status says whether it worked
	switch {
	case res.StatusCode/100 == 2:
		return body, nil
	case res.StatusCode == http.StatusNotFound:
		return nil, fmt.Errorf("%s %s: %w", call.Method, req.URL.Path, errNotFound)
	}
	return nil, fmt.Errorf("%s %s: %s: %.512s", call.Method, req.URL.Path, res.Status, bytes.TrimSpace(body))
}

func authorise(ctx context.Context, req *http.Request, call wire.HTTPCall) error {
	switch {
	case call.TokenFile != "":
		token, err := os.ReadFile(call.TokenFile)
		req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
		return err
	case call.TokenFrom == nil:
		return nil
	}
	reply, err := fetch(ctx, *call.TokenFrom)
	if err != nil {
		return err
	}
	if call.TokenHeader != "" {
		req.Header.Set(call.TokenHeader, strings.TrimSpace(string(reply)))
		return nil
	}
	var grant struct {
		AccessToken string `json:"access_token"`
	}
	err = json.Unmarshal(reply, &grant)
	req.Header.Set("Authorization", "Bearer "+grant.AccessToken)
	return err
}

// awaitNotice drains the node once its cloud says that the machine is about to be taken away.
func (l *Life) awaitNotice(ctx context.Context, notice wire.Notice) {
	const every = 3 * time.Second
	for wake.After(ctx, every) == nil {
		if reply, err := fetch(ctx, notice.Call); err == nil && bytes.Contains(reply, []byte(notice.Says)) {
			l.Drain(ctx)
			return
		}
	}
}
