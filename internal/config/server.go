package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/egress"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

const (
	defaultRequestRetention = 24 * time.Hour
	defaultLogRetention     = 7 * 24 * time.Hour
)

// Server is the keys that say which API server to use, or how to be one.
type Server struct {
	// Endpoint and Token are the client's.
	Endpoint, Token string
	// Database is the URL of PostgreSQL, or empty for SQLite.
	Database    string
	AdminPolicy string
	// PublicURL is where browsers reach the server, if that is not where it listens.
	PublicURL string
	OIDC      OIDC
	// DefaultRole is given to those who first sign in through OIDC.
	DefaultRole string
	Roles       map[string]Permissions
	// RequestRetention is negative to keep requests for ever.
	RequestRetention time.Duration
	// JobLogRetention is negative to keep the logs of managed jobs for ever.
	JobLogRetention time.Duration
	// The same goes for the logs of a service's controller and balancer, and for its failed replicas with theirs.
	ServiceLogRetention, ReplicaLogRetention time.Duration
	// MaxUploadMB is 0 for the default.
	MaxUploadMB   int
	ExternalLinks []ExternalLink
	// Egress is where a team's server may connect for a task.
	Egress egress.Policy
	// Webhooks is where a team's server may post for a task's notify.
	Webhooks egress.Policy
	// MaxArtifactsMB is 0 for the default.
	MaxArtifactsMB int

	Queue      Queue
	Workspaces map[string]Workspace
	limits     Limits
	userLimits map[string]Limits
}

// ExternalLink names the addresses in a log that Regex matches, which the dashboard then links to.
type ExternalLink struct {
	Label string `json:"label"`
	Regex string `json:"regex"`
}

// OIDC is an identity provider. Issuer is empty if there is none.
type OIDC struct {
	Issuer, ClientID string
	// AllowedDomains are those whose addresses may sign in without having been added. "*" is any.
	AllowedDomains []string
}

// Limits is the most that one user may have at once. Nil is no limit.
type Limits struct {
	HourlyCost *float64 `json:"hourly_cost,omitempty"`
	GPUs       *float64 `json:"gpus,omitempty"`
	Clusters   *float64 `json:"clusters,omitempty"`
}

// LimitsFor returns the limits of the user with a name.
func (s Server) LimitsFor(name string) Limits {
	own := s.userLimits[strings.ToLower(name)]
	return Limits{cmp.Or(own.HourlyCost, s.limits.HourlyCost), cmp.Or(own.GPUs, s.limits.GPUs), cmp.Or(own.Clusters, s.limits.Clusters)}
}

func limitsSchema() Section {
	amounts := Section{"hourly_cost": Number(0), "gpus": Number(0), "clusters": Integer(0)}
	return amounts.With(Section{"users": MapOf(amounts)})
}

func readLimits(ls Values) Limits {
	read := func(key string) *float64 {
		if n := ls.Top(key); n != nil {
			return new(n.Number(0))
		}
		return nil
	}
	return Limits{read("hourly_cost"), read("gpus"), read("clusters")}
}

func (s stack) server(providers Providers, vars map[string]string) Server {
	all := s.all()
	own := all.At("api_server")
	server := Server{
		Endpoint:    strings.TrimRight(cmp.Or(vars["SKYPILOT_API_SERVER_ENDPOINT"], own.Top("endpoint").Word()), "/"),
		Token:       strings.TrimSpace(cmp.Or(vars["SKYPILOT_SERVICE_ACCOUNT_TOKEN"], own.Top("service_account_token").Word())),
		Database:    cmp.Or(vars["SKYPILOT_DB_CONNECTION_URI"], all.Top("db").Word()),
		AdminPolicy: all.Top("admin_policy").Word(),
		PublicURL:   strings.TrimRight(own.Top("public_url").Word(), "/"),
		OIDC: OIDC{
			Issuer: own.Top("oidc", "issuer").Word(), ClientID: own.Top("oidc", "client_id").Word(),
			AllowedDomains: own.Top("oidc", "allowed_domains").Texts(),
		},
		DefaultRole:      cmp.Or(strings.ToLower(all.Top("rbac", "default_role").Word()), "user"),
		Roles:            s.roles(),
		RequestRetention: defaultRequestRetention,
		MaxUploadMB:      own.Top("max_upload_mb").Int(1, yamlfile.Unlimited),
		Egress:           egressPolicy(own.Top("allowed_private_addresses")),
		Queue:            readQueue(all.At("queue")),
		Workspaces:       s.workspaces(providers),
		limits:           readLimits(all.At("limits")),
		userLimits:       map[string]Limits{},
	}
	server.MaxArtifactsMB = own.Top("max_artifacts_mb").Int(1, yamlfile.Unlimited)
	server.Webhooks = egressPolicy(own.Top("allowed_webhook_addresses"))
	server.Webhooks.OnlyListed = true
	if hours := own.Top("requests_retention_hours"); hours != nil {
		server.RequestRetention = time.Duration(min(hours.Number(AnyInteger), 1e6) * float64(time.Hour))
	}
	server.JobLogRetention = logRetention(all.At("jobs", "controller"), TaskLogsKey, ControllerLogsKey)
	server.ServiceLogRetention = logRetention(all.At("serve", "controller"), ControllerLogsKey)
	server.ReplicaLogRetention = logRetention(all.At("serve", "controller"), TaskLogsKey)
	for _, link := range all.Top("dashboard", "external_links").Items() {
		server.ExternalLinks = append(server.ExternalLinks, ExternalLink{link.Get("label").Text(), link.Get("regex").Text()})
	}
	for _, users := range all.At("limits", "users") {
		for _, user := range users.Entries() {
			server.userLimits[strings.ToLower(user.Name())] = readLimits(all.At("limits", "users", user.Name()))
		}
	}
	return server
}

// AllowedAddressesKey lists the addresses, beyond the public ones, that a team's server may connect to for a task.
const AllowedAddressesKey = "api_server.allowed_private_addresses"

// WebhookAddressesKey lists all the addresses that a team's server may post to for a task.
const WebhookAddressesKey = "api_server.allowed_webhook_addresses"

// MaxArtifactsKey bounds the artifacts that are kept of one task.
const MaxArtifactsKey = "api_server.max_artifacts_mb"

func egressPolicy(list *yamlfile.Node) (policy egress.Policy) {
	for _, entry := range list.Items() {
		if err := policy.Allow(entry.Word()); err != nil {
			entry.Errorf("%v", err)
		}
	}
	return policy
}

// The keys under jobs.controller and serve.controller that say how long logs are kept.
const (
	TaskLogsKey       = "task_logs_gc_retention_hours"
	ControllerLogsKey = "controller_logs_gc_retention_hours"
)

// logRetention is the longest time that one of the keys sets, and is negative for ever.
func logRetention(controller Values, keys ...string) time.Duration {
	var hours []int
	for _, key := range keys {
		if set := controller.Top(key); set != nil {
			hours = append(hours, min(set.Int(AnyInteger, yamlfile.Unlimited), 1e6))
		}
	}
	switch {
	case len(hours) == 0:
		return defaultLogRetention
	case slices.Min(hours) < 0:
		return -1
	}
	return time.Duration(slices.Max(hours)) * time.Hour
}

// Under reports whether a dotted key is one of the given keys or lies below one.
func Under(key string, parents ...string) bool {
	return slices.ContainsFunc(parents, func(parent string) bool { return key == parent || strings.HasPrefix(key, parent+".") })
}
