package store

import (
	"context"
	"database/sql"
)

// KeyHolder is a user who may have a copy of a cluster's current keys.
type KeyHolder struct {
	User User
	// Cluster is the cluster's name. OwnerID and Workspace are the cluster's too.
	Cluster, OwnerID, Workspace string
	// Revoked means that the user has been disabled since, even if they have been enabled again.
	Revoked bool
}

// AddKeyHolder records that a user has been given a cluster's key.
func (s *Store) AddKeyHolder(ctx context.Context, c *Cluster, userID string) error {
	_, err := s.exec(ctx, "recording who has the cluster's key",
		`INSERT INTO cluster_key_holders (cluster_id, user_id, revoked) VALUES ($1, $2, FALSE) ON CONFLICT DO NOTHING`, c.ID, userID)
	return err
}

// revokeKeys takes a user's ID. An owner counts as a holder, as their jobs can read the keys that the nodes use among themselves.
const revokeKeys = `INSERT INTO cluster_key_holders (cluster_id, user_id, revoked)
	SELECT id, owner_id, TRUE FROM clusters
	WHERE owner_id = $1 UNION SELECT cluster_id, user_id, TRUE FROM cluster_key_holders WHERE user_id = $1
	ON CONFLICT (cluster_id, user_id) DO UPDATE SET revoked = TRUE`

// KeyHolders lists the holders of every cluster's keys.
func (s *Store) KeyHolders(ctx context.Context) ([]KeyHolder, error) {
	return collect(ctx, s, "listing who has the clusters' keys", func(rows *sql.Rows) (h KeyHolder, err error) {
		err = rows.Scan(append([]any{&h.Cluster, &h.OwnerID, &h.Workspace, &h.Revoked}, h.User.fields()...)...)
		return h, err
	}, `SELECT clusters.name, owner_id, clusters.workspace, revoked, `+userColumns+`
		FROM cluster_key_holders JOIN clusters ON clusters.id = cluster_id JOIN users ON users.id = user_id`)
}

// ReplaceKeys gives a cluster keys that nobody holds yet. ClustersWithPendingKeys lists the cluster until RecordKeysInstalled.
func (s *Store) ReplaceKeys(ctx context.Context, c *Cluster, keys Keys) error {
	sealed, err := s.sealKeys(c, keys)
	if err != nil {
		return err
	}
	return s.execAll(ctx, "replacing the cluster's keys",
		statement(`UPDATE clusters SET keys = $2, key_version = key_version + 1, keys_pending = TRUE WHERE id = $1`, c.ID, sealed),
		statement(`DELETE FROM cluster_key_holders WHERE cluster_id = $1`, c.ID))
}

// RecordKeysInstalled records that no node of a cluster accepts its previous keys.
func (s *Store) RecordKeysInstalled(ctx context.Context, c *Cluster) error {
	_, err := s.exec(ctx, "recording the cluster's new keys", `UPDATE clusters SET keys_pending = FALSE WHERE id = $1`, c.ID)
	return err
}

// ClustersWithPendingKeys names the clusters that are not stopped, and whose nodes may still accept their previous keys.
func (s *Store) ClustersWithPendingKeys(ctx context.Context) ([]string, error) {
	return collect(ctx, s, "listing clusters", column[string],
		`SELECT name FROM clusters WHERE keys_pending AND status <> $1`, string(Stopped))
}

// KeyVersions maps the ID of each cluster whose keys have been replaced to how often they have.
func (s *Store) KeyVersions(ctx context.Context) (map[string]int, error) {
	versions := map[string]int{}
	_, err := collect(ctx, s, "listing clusters", func(rows *sql.Rows) (id string, err error) {
		var version int
		err = rows.Scan(&id, &version)
		versions[id] = version
		return id, err
	}, `SELECT id, key_version FROM clusters WHERE key_version > 0`)
	return versions, err
}

// PruneKeyHolders forgets the holders of the keys of clusters that are gone.
func (s *Store) PruneKeyHolders(ctx context.Context) error {
	_, err := s.exec(ctx, "pruning the holders of keys",
		`DELETE FROM cluster_key_holders WHERE cluster_id NOT IN (SELECT id FROM clusters)`)
	return err
}
