-- +goose Up
ALTER TABLE managed_jobs ADD COLUMN held BOOLEAN NOT NULL DEFAULT FALSE;        -- it waits for other jobs or for a time
ALTER TABLE managed_jobs ADD COLUMN is_schedule BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE managed_jobs ADD COLUMN retried_by BIGINT NOT NULL DEFAULT 0;       -- the job that runs it again
CREATE INDEX managed_jobs_schedules ON managed_jobs (id) WHERE is_schedule AND done_at = 0;

-- A closed submission has no open job and no live token. Its payload is kept only so that its jobs can be retried.
ALTER TABLE job_submissions ADD COLUMN closed BOOLEAN NOT NULL DEFAULT FALSE;
