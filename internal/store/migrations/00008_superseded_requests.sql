-- +goose Up
ALTER TABLE requests ADD COLUMN cancel_cause TEXT NOT NULL DEFAULT ''; -- empty if a user cancelled it by its ID
