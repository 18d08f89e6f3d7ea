package aws

import (
	"context"
	"encoding/base64"
	"errors"
	"regexp"
	"strings"

	"github.com/aloft-run/aloft/internal/wire"
)

// OpenRegistry implements vm.RegistryOpener. One token opens every registry of its region that the caller may read.
func (c *cloud) OpenRegistry(ctx context.Context, host string) (*wire.RegistryAuth, error) {
	parts := regexp.MustCompile(`^\d{12}\.dkr[.-]ecr(?:-fips)?\.([a-z0-9-]+)\.(?:amazonaws\.com|on\.aws)$`).FindStringSubmatch(host)
	if parts == nil {
		return nil, nil
	}
	var reply struct {
		AuthorizationData []struct{ AuthorizationToken string }
	}
	err := c.callJSON(ctx, jsonCall{
		service: "ecr", host: "api.ecr." + parts[1] + ".amazonaws.com", region: parts[1],
		target: "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken", body: "{}",
	}, &reply)
	if err != nil {
		return nil, err
	} else if len(reply.AuthorizationData) == 0 {
		return nil, errors.New("ECR gave no token")
	}
	pair, err := base64.StdEncoding.DecodeString(reply.AuthorizationData[0].AuthorizationToken)
	user, password, _ := strings.Cut(string(pair), ":")
	return &wire.RegistryAuth{Server: host, Username: user, Password: password}, err
}
