package store

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// Status is the state of a cluster.
type Status string

// The states of a cluster. One that has been terminated has no record.
const (
	Init         Status = "INIT"
	Up           Status = "UP"
	Autostopping Status = "AUTOSTOPPING"
	Stopped      Status = "STOPPED"
)

// Cluster is the record of a cluster. It is written before anything is created.
type Cluster struct {
	Name string
	// ID differs between two clusters that had the same name.
	ID        string
	CloudName string
	OwnerID   string
	OwnerName string
	Workspace string
	// ManagedBy names the job, pool or service that made the cluster and will remove it.
	ManagedBy string

	Status       Status
	StatusReason string
	EverUp       bool
	Launched     time.Time
	Updated      time.Time
	LastJobID    int
	// SetupJobID is the job that ran the setup which ConfigHash covers.
	SetupJobID int
	// Shape has a word KEY=DIGEST for each config key that shaped the nodes when they were made.
	Shape string

	// These four never hold a secret. The first three hold the owner's envs, and are sealed in the store.
	LastUse         string
	CreationCommand string
	CreationYAML    string
	ConfigHash      string

	Offer   provider.Offer
	Request provider.Request
	Nodes   []provider.Node
	// Tried are the places that its launch failed over from, and that may still hold something of it.
	Tried []provider.Place
	// RepairBegan is set from before a repair asks for nodes until they are on record.
	RepairBegan time.Time
}

// Keys opens a cluster.
type Keys struct {
	Client wire.PrivateKey `json:"client"`
	Nodes  wire.NodeKeys   `json:"nodes"`
}

// Ref identifies the cluster to its provider.
func (c *Cluster) Ref() provider.Ref {
	return provider.Ref{Place: c.Offer.Place, Name: c.Name, CloudName: c.CloudName, OwnerID: c.OwnerID, OwnerName: c.OwnerName}
}

// HourlyCost is what the cluster costs now, in USD.
func (c *Cluster) HourlyCost() float64 {
	if c.Status == Stopped {
		return c.Offer.HourlyCostStopped() * float64(c.Request.NumNodes)
	}
	return c.Offer.HourlyCost * float64(c.Request.NumNodes)
}

// Job returns the managed job and the task that the cluster was launched for, if it is a job's.
func (c *Cluster) Job() (id, task int, ok bool) {
	words := strings.Fields(c.ManagedBy) // "job 7", or "task 1 of job 7"
	if len(words) < 2 || words[len(words)-2] != "job" {
		return 0, 0, false
	}
	id, err := strconv.Atoi(words[len(words)-1])
	if err == nil && words[0] == "task" {
		task, err = strconv.Atoi(words[1])
	}
	return id, task, err == nil
}

// IsForJob reports whether the cluster is a managed job's.
func (c *Cluster) IsForJob() bool {
	_, _, ok := c.Job()
	return ok
}

// CountsAs is the same for the clusters that count as one against a limit: those of a task that waits in several queues at once.
func (c *Cluster) CountsAs() string {
	if c.IsForJob() {
		return c.ManagedBy
	}
	return c.Name
}

// GPUs is how many accelerators the cluster holds now.
func (c *Cluster) GPUs() float64 {
	if c.Status == Stopped {
		return 0
	}
	return c.Offer.Accelerator.Count * float64(c.Request.NumNodes)
}

const clusterColumns = `name, id, cloud_name, owner_id, owner_name, status, status_reason, ever_up, launched_at,
	status_updated_at, last_job_id, last_use, creation_command, creation_yaml, config_hash, offer, request, nodes, setup_job_id, shape,
	workspace, managed_by, tried, repair_began_at`

func (s *Store) clusterValues(c *Cluster) []any {
	return []any{
		c.Name, c.ID, c.CloudName, c.OwnerID, c.OwnerName, string(c.Status), c.StatusReason, c.EverUp, c.Launched.UnixMilli(),
		c.Updated.UnixMilli(), c.LastJobID,
		s.sealForDisplay(c.ID, c.LastUse), s.sealForDisplay(c.ID, c.CreationCommand), s.sealForDisplay(c.ID, c.CreationYAML), c.ConfigHash,
		toJSON(c.Offer), toJSON(c.Request), toJSON(c.Nodes), c.SetupJobID, c.Shape, c.Workspace, c.ManagedBy, toJSON(c.Tried),
		millis(c.RepairBegan),
	}
}

func (s *Store) scanCluster(rows *sql.Rows) (*Cluster, error) {
	var (
		c                            Cluster
		launched, updated            int64
		offer, request, nodes, tried sql.RawBytes
	)
	err := rows.Scan(&c.Name, &c.ID, &c.CloudName, &c.OwnerID, &c.OwnerName, &c.Status, &c.StatusReason, &c.EverUp, &launched,
		&updated, &c.LastJobID, &c.LastUse, &c.CreationCommand, &c.CreationYAML, &c.ConfigHash, &offer, &request, &nodes, &c.SetupJobID,
		&c.Shape, &c.Workspace, &c.ManagedBy, &tried, instant{&c.RepairBegan})
	if err != nil {
		return nil, err
	}
	for _, text := range []*string{&c.LastUse, &c.CreationCommand, &c.CreationYAML} {
		*text = s.unsealForDisplay(c.ID, *text)
	}
	c.Launched, c.Updated = time.UnixMilli(launched), time.UnixMilli(updated)
	err = errors.Join(
		json.Unmarshal(offer, &c.Offer), json.Unmarshal(request, &c.Request), json.Unmarshal(nodes, &c.Nodes), json.Unmarshal(tried, &c.Tried))
	if err != nil {
		return nil, fmt.Errorf("the record of %s is damaged: %w", c.Name, err)
	}
	return &c, nil
}

// toJSON encodes one of the record's plain structs, which cannot fail.
func toJSON[T any](value T) string {
	data, _ := json.Marshal(value)
	return string(data)
}

// AddCluster writes a new record.
func (s *Store) AddCluster(ctx context.Context, c *Cluster, keys Keys) error {
	if err := s.CheckRoom(); err != nil {
		return err
	}
	sealed, err := s.sealKeys(c, keys)
	if err != nil {
		return err
	}
	_, err = s.exec(ctx, "recording the cluster", `INSERT INTO clusters (`+clusterColumns+`, keys)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25)`,
		append(s.clusterValues(c), sealed)...)
	return err
}

// UpdateCluster rewrites a record. The caller holds the cluster's lease.
func (s *Store) UpdateCluster(ctx context.Context, c *Cluster) error {
	rows, err := s.exec(ctx, "updating the cluster's record", `UPDATE clusters SET cloud_name = $3, owner_id = $4, owner_name = $5,
		status = $6, status_reason = $7, ever_up = $8, launched_at = $9, status_updated_at = $10,
		last_job_id = CASE WHEN last_job_id > $11 THEN last_job_id ELSE $11 END, last_use = $12, creation_command = $13,
		creation_yaml = $14, config_hash = $15, offer = $16, request = $17, nodes = $18, setup_job_id = $19, shape = $20, workspace = $21,
		managed_by = $22, tried = $23, repair_began_at = $24
		WHERE name = $1 AND id = $2`, s.clusterValues(c)...)
	if err == nil && rows == 0 {
		return fmt.Errorf("updating the record of %s: %w", c.Name, ErrNotFound)
	}
	return err
}

// UpdateTried writes only Tried, as a controller changes the rest of its cluster's record without the lease.
func (s *Store) UpdateTried(ctx context.Context, c *Cluster) error {
	_, err := s.exec(ctx, "updating the cluster's record", `UPDATE clusters SET tried = $3 WHERE name = $1 AND id = $2`,
		c.Name, c.ID, toJSON(c.Tried))
	return err
}

// RecordJob records a submission. It needs no lease.
func (s *Store) RecordJob(ctx context.Context, c *Cluster, jobID int, command string) error {
	_, err := s.exec(ctx, "recording the job", `UPDATE clusters SET last_use = $4,
		last_job_id = CASE WHEN last_job_id > $3 THEN last_job_id ELSE $3 END WHERE name = $1 AND id = $2`,
		c.Name, c.ID, jobID, s.sealForDisplay(c.ID, command))
	return err
}

// RemoveCluster deletes a record. Its events and costs stay.
func (s *Store) RemoveCluster(ctx context.Context, c *Cluster) error {
	if err := errors.Join(s.EndUsage(ctx, c, time.Now()), s.dropReading(ctx, c)); err != nil {
		return err
	}
	_, err := s.exec(ctx, "removing the cluster's record", `DELETE FROM clusters WHERE name = $1 AND id = $2`, c.Name, c.ID)
	return err
}

// Cluster returns one record, or ErrNotFound.
func (s *Store) Cluster(ctx context.Context, name string) (*Cluster, error) {
	return one(ctx, s, "reading the cluster's record", s.scanCluster, `SELECT `+clusterColumns+` FROM clusters WHERE name = $1`, name)
}

// Clusters returns every record, latest launch first.
func (s *Store) Clusters(ctx context.Context) ([]*Cluster, error) {
	all, err := collect(ctx, s, "listing clusters", s.scanCluster, `SELECT `+clusterColumns+` FROM clusters`)
	// Sorted here, which is faster than having SQLite copy whole rows into its sorter.
	sortByLaunch(all)
	return all, err
}

// ClustersWithTried lists the running clusters whose failover may have left something elsewhere.
func (s *Store) ClustersWithTried(ctx context.Context) ([]*Cluster, error) {
	return collect(ctx, s, "listing clusters", s.scanCluster,
		`SELECT `+clusterColumns+` FROM clusters WHERE status = $1 AND tried NOT IN ('null', '[]')`, Up)
}

// ClustersOf is Clusters for one owner.
func (s *Store) ClustersOf(ctx context.Context, ownerID string) ([]*Cluster, error) {
	own, err := collect(ctx, s, "listing clusters", s.scanCluster, `SELECT `+clusterColumns+` FROM clusters WHERE owner_id = $1`, ownerID)
	sortByLaunch(own)
	return own, err
}

// JobClusters lists the oldest running clusters of managed jobs and pools, of one owner or for "" of all.
func (s *Store) JobClusters(ctx context.Context, ownerID string, limit int) ([]*Cluster, error) {
	return collect(ctx, s, "listing clusters", s.scanCluster, `SELECT `+clusterColumns+` FROM clusters
		WHERE name IN (SELECT name FROM clusters WHERE ever_up AND $1 IN (owner_id, '')
			AND (managed_by LIKE 'job %' OR managed_by LIKE 'task %' OR managed_by LIKE 'pool %') ORDER BY launched_at, name LIMIT $2)`,
		ownerID, limit)
}

// ClusterIDs maps the name of every cluster that is not managed to its ID.
func (s *Store) ClusterIDs(ctx context.Context) (map[string]string, error) {
	ids := map[string]string{}
	_, err := collect(ctx, s, "listing clusters", func(rows *sql.Rows) (struct{}, error) {
		var name, id string
		err := rows.Scan(&name, &id)
		ids[name] = id
		return struct{}{}, err
	}, `SELECT name, id FROM clusters WHERE managed_by = ''`)
	return ids, err
}

// CloudNameTaken reports whether some cluster has that name on its provider.
func (s *Store) CloudNameTaken(ctx context.Context, cloudName string) (bool, error) {
	var count int
	if err := s.db.QueryRowContext(ctx, `SELECT COUNT(*) FROM clusters WHERE cloud_name = $1`, cloudName).Scan(&count); err != nil {
		return false, fmt.Errorf("looking up a cluster's name: %w", err)
	}
	return count > 0, nil
}

// Keys returns a cluster's keys.
func (s *Store) Keys(ctx context.Context, c *Cluster) (Keys, error) {
	var keys Keys
	var text []byte
	sealed, err := one(ctx, s, "reading the record", column[string], `SELECT keys FROM clusters WHERE name = $1 AND id = $2`, c.Name, c.ID)
	text = []byte(sealed)
	if err == nil && !strings.HasPrefix(sealed, "{") { // the first format kept them as plain JSON
		text, err = s.UnsealText("cluster/"+c.ID, sealed)
	}
	if err == nil {
		err = json.Unmarshal(text, &keys)
	}
	if err != nil {
		return keys, fmt.Errorf("reading the keys of %s: %w", c.Name, err)
	}
	return keys, nil
}

// SetKeys replaces a cluster's keys.
func (s *Store) SetKeys(ctx context.Context, c *Cluster, keys Keys) error {
	sealed, err := s.sealKeys(c, keys)
	if err == nil {
		_, err = s.exec(ctx, "saving the cluster's keys", `UPDATE clusters SET keys = $3 WHERE name = $1 AND id = $2`, c.Name, c.ID, sealed)
	}
	return err
}

func (s *Store) sealKeys(c *Cluster, keys Keys) (string, error) {
	return s.SealText("cluster/"+c.ID, []byte(toJSON(keys)))
}

func sortByLaunch(clusters []*Cluster) {
	slices.SortFunc(clusters, func(a, b *Cluster) int { return cmp.Or(b.Launched.Compare(a.Launched), cmp.Compare(a.Name, b.Name)) })
}
