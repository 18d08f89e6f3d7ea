package lifecycle

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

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
	input, _ := json.Marshal(ending) // a time and a string always encode
	cmd := exec.CommandContext(ctx, recipe.Command[0], recipe.Command[1:]...)
	cmd.Stdin = bytes.NewReader(input)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // it may have to outlive the agent
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("running %s: %w: %s", recipe.Command[0], err, bytes.TrimSpace(output))
	}
	return nil
}

func send(ctx context.Context, call wire.HTTPCall) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, call.Method, os.ExpandEnv(call.URL), strings.NewReader(call.Body))
	if err != nil {
		return fmt.Errorf("preparing a request: %w", err)
	}
	req.Header.Set("Content-Type", "application/json")
	if call.TokenFile != "" {
		token, err := os.ReadFile(call.TokenFile)
		if err != nil {
			return fmt.Errorf("reading the node's token: %w", err)
		}
		req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	}
	transport := &http.Transport{DisableKeepAlives: true}
	if call.CAFile != "" {
		pem, err := os.ReadFile(call.CAFile)
		if err != nil {
			return fmt.Errorf("reading the API's certificate: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem)
	}
	res, err := transport.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("%s %s: %w", call.Method, req.URL.Path, err)
	}
	defer res.Body.Close()
	if res.StatusCode/100 == 2 || res.StatusCode == http.StatusNotFound {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(res.Body, 512))
	return fmt.Errorf("%s %s: %s: %s", call.Method, req.URL.Path, res.Status, bytes.TrimSpace(body))
}
