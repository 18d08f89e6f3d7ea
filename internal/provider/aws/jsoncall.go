package aws

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go"

	"github.com/aloft-run/aloft/internal/base/calllog"
)

// jsonCall is the one call that aloft needs of some service, which is not worth that service's SDK.
type jsonCall struct{ service, host, region, target, body string }

func (c *cloud) callJSON(ctx context.Context, call jsonCall, reply any) error {
	config, err := c.load(ctx)
	if err != nil {
		return err
	}
	key, err := config.Credentials.Retrieve(ctx)
	if err != nil {
		return err
	}
	endpoint := strings.TrimSuffix(cmp.Or(aws.ToString(config.BaseEndpoint), "https://"+call.host), "/") + "/"
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(call.body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/x-amz-json-1.1")
	req.Header.Set("X-Amz-Target", call.target)
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(call.body)))
	if err := v4.NewSigner().SignHTTP(ctx, key, req, digest, call.service, call.region, time.Now()); err != nil {
		return err
	}
	_, action, _ := strings.Cut(call.target, ".")
	end := calllog.BeginHTTP(ctx, req, action) //nolint:bodyclose // it is closed below
	res, err := config.HTTPClient.Do(req)
	end(res, err)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	body := json.NewDecoder(io.LimitReader(res.Body, 1<<20))
	if res.StatusCode == http.StatusOK {
		return body.Decode(reply)
	}
	var failure struct {
		Type    string `json:"__type"`
		Message string
	}
	_ = body.Decode(&failure) // the status says enough
	code := failure.Type[strings.LastIndexByte(failure.Type, '#')+1:]
	return fmt.Errorf("%s: %w", action, &smithy.GenericAPIError{Code: code, Message: cmp.Or(failure.Message, res.Status)})
}
