package kubeapi

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/url"
	"os"
	"strings"
)

// Identity tells apart the clusters that one context name can stand for in
// different kubeconfigs. It rests on the certificate authority where there is
// one, as an address may be that of a tunnel. It is empty for a broken context.
func (c *Contexts) Identity(name string) string {
	config, err := c.restConfig(name)
	if err != nil {
		return ""
	}
	authority := config.CAData
	if len(authority) == 0 {
		authority, _ = os.ReadFile(config.CAFile)
	}
	server, err := url.Parse(config.Host)
	if err != nil || len(authority) == 0 {
		return fmt.Sprintf("%.8x", sha256.Sum256([]byte(config.Host)))
	}
	// A gateway in front of many clusters has a path for each.
	return fmt.Sprintf("%.8x", sha256.Sum256(append(bytes.Clone(bytes.TrimSpace(authority)), strings.Trim(server.Path, "/")...)))
}
