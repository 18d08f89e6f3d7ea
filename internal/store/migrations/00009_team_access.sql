-- +goose Up
-- The tokens that a token was derived from, as /ID/ID/, and when the first of them expires (0 for never).
ALTER TABLE tokens ADD COLUMN ancestors TEXT NOT NULL DEFAULT '';
ALTER TABLE tokens ADD COLUMN ancestors_expire_at BIGINT NOT NULL DEFAULT 0;
-- Nothing says which token opened an earlier session, so no revocation would reach that session.
UPDATE tokens SET revoked = TRUE WHERE kind <> 'bearer' OR user_id IN (SELECT id FROM users WHERE disabled);

ALTER TABLE clusters ADD COLUMN key_version BIGINT NOT NULL DEFAULT 0;      -- how often its keys were replaced
ALTER TABLE clusters ADD COLUMN keys_pending BOOLEAN NOT NULL DEFAULT FALSE; -- some node may still accept the previous keys

-- Who may have a copy of a cluster's current keys.
CREATE TABLE cluster_key_holders (
    cluster_id TEXT NOT NULL,
    user_id    TEXT NOT NULL,
    revoked    BOOLEAN NOT NULL,
    PRIMARY KEY (cluster_id, user_id)
);
INSERT INTO cluster_key_holders (cluster_id, user_id, revoked)
    SELECT DISTINCT clusters.id, users.id, users.disabled
    FROM audit JOIN users ON users.id = audit.user_id
    JOIN clusters ON audit.targets = clusters.name OR audit.targets LIKE clusters.name || '-worker%'
    WHERE audit.action = 'clusters/access' AND audit.outcome = 'done'
        -- What came before the cluster was first paid for was about an earlier one of its name.
        AND audit.at_nanos / 1000000 >= COALESCE((SELECT MIN(started_at) FROM cluster_usage WHERE cluster_id = clusters.id), 0)
    UNION SELECT clusters.id, users.id, users.disabled FROM clusters JOIN users ON users.id = clusters.owner_id;

-- A volume made through a server goes to the workspace in which the audit trail says that it was applied.
ALTER TABLE volumes ADD COLUMN workspace TEXT NOT NULL DEFAULT 'default';
UPDATE volumes SET workspace = COALESCE((
    SELECT audit.workspace FROM audit
    WHERE action = 'volumes/apply' AND outcome = 'accepted' AND user_id = volumes.owner_id AND audit.workspace <> ''
        AND at_nanos / 1000000 <= volumes.created_at
    ORDER BY at_nanos DESC LIMIT 1), 'default');
