-- +goose Up
CREATE TABLE managed_jobs (
    id         BIGINT PRIMARY KEY,
    submission TEXT NOT NULL,
    realm      TEXT NOT NULL,   -- the user whose own server runs it, or '' for a team's
    owner_id   TEXT NOT NULL,
    workspace  TEXT NOT NULL,
    name       TEXT NOT NULL,
    pool       TEXT NOT NULL,
    worker     TEXT NOT NULL,   -- the pool's cluster that it holds
    priority   BIGINT NOT NULL,
    status     TEXT NOT NULL,
    epoch      BIGINT NOT NULL,
    cancel     TEXT NOT NULL,   -- JSON, or '' if nobody has asked
    done_at    BIGINT NOT NULL, -- 0 until nothing of it is left running
    pruned     BOOLEAN NOT NULL DEFAULT FALSE,
    record     TEXT NOT NULL    -- JSON
);
CREATE INDEX managed_jobs_unfinished ON managed_jobs (realm, priority DESC, id, cancel) WHERE done_at = 0;
CREATE INDEX managed_jobs_by_owner ON managed_jobs (owner_id, done_at) WHERE done_at = 0;
CREATE INDEX managed_jobs_by_pool ON managed_jobs (pool, worker) WHERE done_at = 0;
CREATE INDEX managed_jobs_by_submission ON managed_jobs (submission, done_at);
CREATE INDEX managed_jobs_to_prune ON managed_jobs (done_at) WHERE NOT pruned;

CREATE TABLE managed_job_counter (last_id BIGINT NOT NULL);
INSERT INTO managed_job_counter VALUES (0);

-- What one `jobs launch` asked for. It is emptied when its last job is done.
CREATE TABLE job_submissions (
    id      TEXT PRIMARY KEY,
    payload BYTEA NOT NULL -- sealed
);

CREATE TABLE managed_job_logs (
    job_id   BIGINT NOT NULL,
    epoch    BIGINT NOT NULL, -- names the attempt
    start_at BIGINT NOT NULL, -- offsets in the attempt's log
    end_at   BIGINT NOT NULL,
    data     BYTEA NOT NULL,  -- sealed
    PRIMARY KEY (job_id, epoch, end_at)
);

CREATE TABLE managed_job_events (
    job_id   BIGINT NOT NULL,
    at_nanos BIGINT NOT NULL,
    text     TEXT NOT NULL
);
CREATE INDEX managed_job_events_by_job ON managed_job_events (job_id, at_nanos);

CREATE INDEX clusters_by_manager ON clusters (managed_by);
