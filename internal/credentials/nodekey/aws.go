// Package nodekey finds the credentials that a node has of its own. The agent links it, so it uses no SDK.
package nodekey

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
)

// Send makes one HTTP request, and returns the body of a successful reply.
type Send func(ctx context.Context, method, url string, headers map[string]string, body []byte) ([]byte, error)

// AWS is a key that signs requests to AWS.
type AWS struct{ ID, Secret, Token string }

// FindAWS returns the key of the node's identity: its variables, its pod's role, or its machine's.
func FindAWS(ctx context.Context, send Send, region string) (key AWS, err error) {
	switch env := os.Getenv; {
	case env("AWS_ACCESS_KEY_ID") != "":
		key = AWS{ID: env("AWS_ACCESS_KEY_ID"), Secret: env("AWS_SECRET_ACCESS_KEY"), Token: env("AWS_SESSION_TOKEN")}
	case env("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		key, err = webIdentityKey(ctx, send, region)
	case env("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		token, _ := os.ReadFile(env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"))
		headers := map[string]string{"Authorization": cmp.Or(strings.TrimSpace(string(token)), env("AWS_CONTAINER_AUTHORIZATION_TOKEN"))}
		key, err = getKey(ctx, send, env("AWS_CONTAINER_CREDENTIALS_FULL_URI"), headers)
	default:
		key, err = OfAWSMachine(ctx, send, cmp.Or(env("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "http://169.254.169.254"))
	}
	if err != nil {
		return AWS{}, fmt.Errorf("the node was sent no key, and has no AWS identity of its own: %w", err)
	}
	return key, nil
}

func webIdentityKey(ctx context.Context, send Send, region string) (AWS, error) {
	token, err := os.ReadFile(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"))
	if err != nil {
		return AWS{}, err
	}
	sts := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_STS"), "https://sts."+region+".amazonaws.com/")
	form := url.Values{
		"Action": {"AssumeRoleWithWebIdentity"}, "Version": {"2011-06-15"}, "RoleSessionName": {"aloft"},
		"RoleArn": {os.Getenv("AWS_ROLE_ARN")}, "WebIdentityToken": {strings.TrimSpace(string(token))},
	}
	headers := map[string]string{"Content-Type": "application/x-www-form-urlencoded"}
	body, err := send(ctx, http.MethodPost, sts, headers, []byte(form.Encode()))
	// These three need no escaping, and a parser of XML would make the agent much larger.
	element := func(name string) string {
		_, rest, _ := strings.Cut(string(body), "<"+name+">")
		text, _, _ := strings.Cut(rest, "<")
		return strings.TrimSpace(text)
	}
	return AWS{ID: element("AccessKeyId"), Secret: element("SecretAccessKey"), Token: element("SessionToken")}, err
}

// OfAWSMachine asks a metadata service for the key of the machine's role.
func OfAWSMachine(ctx context.Context, send Send, metadata string) (AWS, error) {
	root := strings.TrimSuffix(metadata, "/") + "/latest/"
	session, err := send(ctx, http.MethodPut, root+"api/token", map[string]string{"X-aws-ec2-metadata-token-ttl-seconds": "60"}, nil)
	if err != nil {
		return AWS{}, err
	}
	roles, headers := root+"meta-data/iam/security-credentials/", map[string]string{"X-aws-ec2-metadata-token": string(session)}
	role, err := send(ctx, http.MethodGet, roles, headers, nil)
	if err != nil {
		return AWS{}, err
	}
	return getKey(ctx, send, roles+strings.TrimSpace(string(role)), headers)
}

// getKey reads a key as a container's agent or the metadata service writes it.
func getKey(ctx context.Context, send Send, address string, headers map[string]string) (AWS, error) {
	var reply struct{ AccessKeyID, SecretAccessKey, Token, SessionToken string }
	body, err := send(ctx, http.MethodGet, address, headers, nil)
	if err == nil && json.Unmarshal(body, &reply) != nil {
		err = errors.New("its answer is not JSON; check the endpoint")
	}
	return AWS{ID: reply.AccessKeyID, Secret: reply.SecretAccessKey, Token: cmp.Or(reply.Token, reply.SessionToken)}, err
}
