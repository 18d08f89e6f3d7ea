package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// maxLogLabels leaves room for aloft's own among the 64 that Cloud Logging allows.
const maxLogLabels = 50

// logStore works out where a task's logs go. Withheld says whether the user's credentials for a cloud must stay with them.
func (m *Manager) logStore(ctx context.Context, t *task.Task, withheld func(cloud string) bool) (s wire.Shipping, err error) {
	logs, sources := m.Config.Logs, m.sources(jobEnv(t))
	switch {
	case logs.Store == "" && slices.ContainsFunc(m.Config.Keys, func(key string) bool { return config.Under(key, "logs") }):
		return s, errors.New("the config has a logs section without logs.store; set that to aws, gcp or otlp")
	case logs.Store == "":
		return s, nil
	case m.Env.Team && (logs.CredentialsFile != "" || len(logs.Headers) > 0):
		return s, fmt.Errorf("cannot honour credentials_file or headers under logs.%s: a team server sends nodes no credentials of its own; "+
			"use the task's secrets, or remote_identity", logs.Store)
	case len(logs.Labels) > maxLogLabels:
		return s, fmt.Errorf("logs.%s has %d labels, and the limit is %d", logs.Store, len(logs.Labels), maxLogLabels)
	}
	switch logs.Store {
	case "aws":
		s, err = m.cloudWatch(ctx, sources, withheld("aws"))
	case "gcp":
		s, err = m.cloudLogging(sources, withheld("gcp"))
	default:
		s, err = m.otlp(sources)
	}
	if err != nil {
		return s, fmt.Errorf("logs.store: %w", err)
	}
	s.Labels = map[string]string{"user": m.Caller.Name}
	maps.Copy(s.Labels, logs.Labels)
	return s, nil
}

func (m *Manager) cloudWatch(ctx context.Context, sources credentials.Sources, withheld bool) (s wire.Shipping, err error) {
	logs, ring := m.Config.Logs, sources.AWS()
	if logs.CredentialsFile != "" { // which then beats the user's variables
		ring.CredentialsFile, sources.Own = sources.Own.ExpandHome(logs.CredentialsFile),
			sources.Own.With(map[string]string{"AWS_ACCESS_KEY_ID": ""})
	}
	key, err := sources.Key(ctx, ring, "CLOUDWATCH_LOGS")
	if err != nil {
		return s, err
	}
	to := &wire.CloudWatch{
		Region: cmp.Or(logs.Region, key.Region), Group: logs.Group, StreamPrefix: logs.StreamPrefix, CreateGroup: logs.CreateGroup,
	}
	switch {
	case to.Region == "":
		return s, errors.New("CloudWatch needs a region; set logs.aws.region")
	case key.ID == "" && !m.nodesMayHaveIdentity():
		return s, fmt.Errorf("no key for CloudWatch was found; put one in %s, or set remote_identity", ring.CredentialsFile)
	case key.Given || !withheld:
		to.Key = wire.AWSKey{ID: key.ID, Secret: key.Secret, Token: key.Token}
	}
	return wire.Shipping{Endpoint: cmp.Or(logs.Endpoint, key.Endpoint, "https://logs."+to.Region+".amazonaws.com"), CloudWatch: to}, nil
}

func (m *Manager) cloudLogging(sources credentials.Sources, withheld bool) (s wire.Shipping, err error) {
	logs := m.Config.Logs
	found, err := sources.Google(logs.CredentialsFile)
	if err != nil {
		return s, err
	}
	to := &wire.CloudLogging{Project: cmp.Or(logs.Project, found.Project)}
	switch {
	case to.Project == "":
		return s, errors.New("set logs.gcp.project_id, as Cloud Logging needs a project")
	case found.Type == "" && !m.nodesMayHaveIdentity():
		return s, errors.New("no credentials for Cloud Logging were found; set logs.gcp.credentials_file, or remote_identity")
	case found.Given || !withheld:
		to.Credentials = found.JSON
	}
	return wire.Shipping{
		Endpoint: strings.TrimSuffix(cmp.Or(logs.Endpoint, "https://logging.googleapis.com"), "/") + "/v2/entries:write", CloudLogging: to,
	}, nil
}

func (m *Manager) otlp(sources credentials.Sources) (s wire.Shipping, err error) {
	const variable = "OTEL_EXPORTER_OTLP_HEADERS"
	endpoint, err := url.Parse(m.Config.Logs.Endpoint)
	if err != nil || endpoint.Host == "" {
		return s, errors.New("set logs.otlp.endpoint to the collector's address, such as http://collector:4318")
	}
	if !strings.HasSuffix(endpoint.Path, "/v1/logs") {
		endpoint = endpoint.JoinPath("v1", "logs")
	}
	headers := map[string]string{}
	maps.Copy(headers, m.Config.Logs.Headers)
	// Only the task's: the user's own may be meant for another collector.
	for pair := range strings.SplitSeq(sources.Given[variable], ",") {
		name, value, found := strings.Cut(pair, "=")
		if value, err = url.PathUnescape(strings.TrimSpace(value)); err != nil || !found && strings.TrimSpace(pair) != "" {
			return s, errors.New(variable + " must read like NAME=VALUE,NAME=VALUE, with % escapes")
		} else if found {
			headers[strings.TrimSpace(name)] = value
		}
	}
	return wire.Shipping{Endpoint: endpoint.String(), OTLP: &wire.OTLP{Headers: headers}}, nil
}

// checkLogStore finds a mistake in the logs section before there are nodes.
func (m *Manager) checkLogStore(ctx context.Context, t *task.Task) error {
	_, err := m.logStore(ctx, t, func(string) bool { return false })
	return err
}

// shipLogs tells the nodes where their logs go. A store that does not answer fails no launch: the lines wait for it.
func (m *Manager) shipLogs(ctx context.Context, c *store.Cluster, t *task.Task, events event.Sink) error {
	if m.Config.Logs.Store == "" && !c.Request.ShipsLogs {
		return nil
	}
	settings, err := m.logStore(ctx, t, func(cloud string) bool { return m.withholdsKeys(c, cloud) })
	if err != nil {
		return err
	}
	var problem string
	err = m.onHead(ctx, c, func(head node.Client) (err error) {
		problem, err = head.ShipLogs(ctx, settings)
		return err
	})
	if err != nil {
		return fmt.Errorf("setting where logs go: %w", err)
	}
	if problem != "" {
		events.Warnf("The log store is not taking lines, so they wait on the nodes: %s", problem)
	}
	if to := settings.CloudWatch; to != nil && to.Key.Token != "" {
		events.Warnf("The key for CloudWatch is temporary, and lines will wait on the nodes once it expires. Launching again renews it; " +
			"remote_identity avoids it.")
	}
	c.Request.ShipsLogs = m.Config.Logs.Store != ""
	return nil
}

// flushLogs gives the last lines of a cluster that is about to go their chance.
func (m *Manager) flushLogs(ctx context.Context, c *store.Cluster, events event.Sink) {
	if !c.Request.ShipsLogs || c.Status != store.Up {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := m.onHead(ctx, c, func(head node.Client) error { return head.FlushLogs(ctx) }); err != nil {
		events.Warnf("Some logs of %s may be lost: %v", c.Name, err)
	}
}
