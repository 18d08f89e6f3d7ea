package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/aloft-run/aloft/internal/base/event"
)

// sealedForm is how a column holds what is sealed.
type sealedForm int

const (
	asBytes sealedForm = iota
	// asWork is what sealWork returns.
	asWork
	asText
	// asDisplay is text that has the results of sealForDisplay anywhere in it.
	asDisplay
)

// sealedColumn says where values are sealed. Its key is the columns that pick a row, and its purpose is an expression in SQL.
type sealedColumn struct {
	table, key, column, purpose string
	form                        sealedForm
}

// sealedColumns lists every one but the chunks.
func sealedColumns() []sealedColumn {
	return []sealedColumn{
		{"secrets", "name", "value", `'secret/' || name`, asText},
		{"clusters", "name, id", "keys", `'cluster/' || id`, asText},
		{"clusters", "name, id", "last_use", `'shown/' || id`, asDisplay},
		{"clusters", "name, id", "creation_command", `'shown/' || id`, asDisplay},
		{"clusters", "name, id", "creation_yaml", `'shown/' || id`, asDisplay},
		{"buckets", "uri", "last_use", `'shown/' || uri`, asDisplay},
		{"requests", "id", "payload", `'request/' || id`, asBytes},
		{"job_submissions", "id", "payload", `'submission/' || id`, asWork},
		{"managed_jobs", "id", "record", `'shown/' || submission`, asDisplay},
		{"managed_job_logs", "job_id, epoch, end_at", "data", `'log/' || job_id || '/' || epoch`, asBytes},
		{"service_versions", "service, version", "spec", `'service'`, asWork},
		{"replicas", "service, id", "last_log", `'replica log'`, asBytes},
		{"snapshots", "id", "listing", `'snapshot/' || id`, asBytes},
		{"pack_blocks", "pack_id, seq", "data", `'block/' || pack_id || '/' || seq`, asBytes},
	}
}

// resealer seals values again with the key that its keyring seals with.
type resealer struct {
	*Store
	Rotation
	keys *keyring
}

func (r *resealer) pass(ctx context.Context, events event.Sink) error {
	events.Notef("Encrypting the records.")
	for _, c := range sealedColumns() {
		if err := r.column(ctx, c); err != nil {
			return err
		}
	}
	events.Notef("Encrypting uploads and logs.")
	if err := r.chunks.sweep(ctx); err != nil {
		return err
	}
	return r.chunks.reseal(ctx, r)
}

// bytes returns a value with the new key, or nil if it needs no change or cannot be opened.
func (r *resealer) bytes(purpose string, sealed []byte, form sealedForm) []byte {
	secret, key := r.keys.open(purpose, sealed)
	switch {
	case key == nil && form != asDisplay: // a user's own text may look like what is sealed for display
		r.Unreadable++
		return nil
	case key == nil, key == r.keys.sealing:
		return nil
	case form == asWork:
		secret = r.keys.resealCaller(secret)
	}
	return r.keys.sealing.seal(purpose, secret)
}

var sealedForDisplay = regexp.MustCompile(sealedMark + `[\w-]+`)

// text is bytes for a column of text. It returns the same text if nothing changes.
func (r *resealer) text(purpose, text string, form sealedForm) string {
	again := func(prefix, stored string) string {
		if resealed := r.bytes(purpose, decodeSealed(strings.TrimPrefix(stored, prefix)), form); resealed != nil {
			return prefix + encodeSealed(resealed)
		}
		return stored
	}
	switch {
	case form == asDisplay:
		return sealedForDisplay.ReplaceAllStringFunc(text, func(stored string) string { return again(sealedMark, stored) })
	case strings.HasPrefix(text, "{"): // the first format kept a cluster's keys as plain JSON
		return encodeSealed(r.keys.sealing.seal(purpose, []byte(text)))
	}
	return again("", text)
}

// column holds one value in memory at a time, and no lock.
func (r *resealer) column(ctx context.Context, c sealedColumn) error {
	doing, size := "encrypting "+c.table, strings.Count(c.key, ",")+1
	rowKeys, err := collect(ctx, r.Store, doing, func(rows *sql.Rows) ([]any, error) {
		key, into := make([]any, size), make([]any, size)
		for i := range key {
			into[i] = &key[i]
		}
		return key, rows.Scan(into...)
	}, `SELECT `+c.key+` FROM `+c.table+` WHERE LENGTH(`+c.column+`) > 0`)
	for i := 0; i < len(rowKeys) && err == nil; i++ {
		err = r.row(ctx, doing, c, rowKeys[i])
	}
	return err
}

// row leaves a value that someone else has changed meanwhile. It counts that value all the same, so that another pass follows.
func (r *resealer) row(ctx context.Context, doing string, c sealedColumn, key []any) error {
	var conditions []string
	for i, name := range strings.Split(c.key, ", ") {
		conditions = append(conditions, fmt.Sprintf("%s = $%d", name, i+1))
	}
	where := strings.Join(conditions, " AND ")
	var purpose string
	stored, err := one(ctx, r.Store, doing, func(rows *sql.Rows) (stored []byte, err error) {
		err = rows.Scan(&stored, &purpose)
		return stored, err
	}, `SELECT `+c.column+`, `+c.purpose+` FROM `+c.table+` WHERE `+where+` AND LENGTH(`+c.column+`) > 0`, key...)
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if c.form == asText || c.form == asDisplay {
		resealed := r.text(purpose, string(stored), c.form)
		if resealed == string(stored) {
			return nil
		}
		key = append(key, resealed, string(stored))
	} else {
		resealed := r.bytes(purpose, stored, c.form)
		if resealed == nil {
			return nil
		}
		key = append(key, resealed, stored)
	}
	r.Resealed++
	update := fmt.Sprintf(`UPDATE %s SET %s = $%d WHERE %s AND %[2]s = $%[5]d`, c.table, c.column, len(key)-1, where, len(key))
	_, err = r.execStrictly(ctx, doing, update, key...)
	return err
}

func (c chunkTable) reseal(ctx context.Context, r *resealer) error {
	return r.column(ctx, sealedColumn{"chunks", "id", "data", `'chunk/' || id`, asBytes})
}

// reseal replaces each file whole. If a chunk is removed meanwhile, its file may come back, as garbage for the next sweep.
func (c chunkFiles) reseal(ctx context.Context, r *resealer) error {
	ids, err := collect(ctx, c.Store, "listing chunks", column[string], `SELECT DISTINCT chunk_id FROM pack_chunks`)
	if err != nil {
		return err
	}
	for _, id := range ids {
		sealed, err := c.get(ctx, id)
		if err == nil {
			if resealed := r.bytes("chunk/"+id, sealed, asBytes); resealed != nil {
				r.Resealed++
				err = c.put(ctx, id, resealed)
			}
		}
		if errors.Is(err, ErrNotFound) || errors.Is(err, fs.ErrNotExist) { // it is yet to be written, or has just been removed
			err = nil
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return fmt.Errorf("encrypting the chunk %s: %w", id, err)
		}
	}
	return nil
}
