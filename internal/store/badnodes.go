package store

import (
	"context"
	"slices"
	"time"
)

// BadNode is one user's report of a machine with a faulty GPU.
type BadNode struct {
	// Site is a provider.Place.Site, or a WorkerSite. Infra names it for display.
	Site    string `json:"site"`
	Infra   string `json:"infra"`
	Machine string `json:"machine"`
	// OwnerID and Workspace are those of the cluster that met the fault.
	OwnerID   string `json:"owner_id"`
	OwnerName string `json:"owner_name"`
	Workspace string `json:"workspace"`
	Fault     string `json:"fault"`
	// Confirmed means that the driver said so, and not just a job's output.
	Confirmed bool `json:"confirmed,omitempty"`
	// Job is the managed job that met it, if one did.
	Job     int       `json:"job,omitempty"`
	Found   time.Time `json:"found"`
	Expires time.Time `json:"expires"`
}

// WorkerSite is the site of a report that is about the worker of a pool itself.
func WorkerSite(clusterID string) string { return "worker/" + clusterID }

// BadNodes is the reports that have not expired.
type BadNodes []BadNode

// IsAgreed reports whether two users' drivers have found a machine faulty.
// One user is not enough, as users control all that their nodes say.
func (b BadNodes) IsAgreed(site, machine string) bool {
	users := 0
	for _, report := range b {
		if report.Confirmed && report.Site == site && report.Machine == machine {
			users++
		}
	}
	return users > 1
}

// AvoidedBy returns the machines of a site that a user's GPU work keeps off.
func (b BadNodes) AvoidedBy(ownerID, site string) (machines []string) {
	for _, report := range b {
		if report.Site == site && !slices.Contains(machines, report.Machine) && (report.OwnerID == ownerID || b.IsAgreed(site, report.Machine)) {
			machines = append(machines, report.Machine)
		}
	}
	return machines
}

// AddBadNode records a report in place of its user's earlier one, unless that lasts longer.
func (s *Store) AddBadNode(ctx context.Context, report BadNode) error {
	return s.execAll(ctx, "recording a bad node",
		statement(`DELETE FROM bad_nodes WHERE expires_at <= $1`, report.Found.UnixMilli()),
		statement(`INSERT INTO bad_nodes (site, machine, owner_id, expires_at, details) VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (site, machine, owner_id) DO UPDATE SET expires_at = excluded.expires_at, details = excluded.details
			WHERE bad_nodes.expires_at <= excluded.expires_at`,
			report.Site, report.Machine, report.OwnerID, report.Expires.UnixMilli(), toJSON(report)))
}

// BadNodes lists the reports that hold now.
func (s *Store) BadNodes(ctx context.Context) (BadNodes, error) {
	return collect(ctx, s, "reading the bad nodes", jsonColumn[BadNode],
		`SELECT details FROM bad_nodes WHERE expires_at > $1 ORDER BY site, machine, owner_id`, time.Now().UnixMilli())
}

// ClearBadNode removes a report.
func (s *Store) ClearBadNode(ctx context.Context, report BadNode) error {
	_, err := s.exec(ctx, "clearing a bad node", `DELETE FROM bad_nodes WHERE site = $1 AND machine = $2 AND owner_id = $3`,
		report.Site, report.Machine, report.OwnerID)
	return err
}
