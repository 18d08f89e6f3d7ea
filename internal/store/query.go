package store

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"
)

func (s *Store) exec(ctx context.Context, doing, query string, args ...any) (rows int64, err error) {
	if rows, err = s.execStrictly(ctx, doing, query, args...); skips(ctx, err) {
		return 1, nil
	}
	return rows, err
}

// execStrictly is exec that fails on a full disk even under BestEffort.
func (s *Store) execStrictly(ctx context.Context, doing, query string, args ...any) (rows int64, err error) {
	err = s.write(ctx, func() error {
		result, err := s.db.ExecContext(ctx, query, storable(args)...)
		if err == nil {
			rows, err = result.RowsAffected()
		}
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("%s: %w", doing, err)
	}
	return rows, nil
}

// execOr is exec for a statement that must change a row, and returns none if it changes none.
func (s *Store) execOr(ctx context.Context, none error, doing, query string, args ...any) error {
	rows, err := s.exec(ctx, doing, query, args...)
	if err == nil && rows == 0 {
		return none
	}
	return err
}

// boundStatement is a statement with its arguments.
type boundStatement struct {
	query string
	args  []any
}

func statement(query string, args ...any) boundStatement {
	return boundStatement{query, storable(args)}
}

// execAll runs statements in one transaction.
func (s *Store) execAll(ctx context.Context, doing string, statements ...boundStatement) error {
	err := s.transact(ctx, doing, func(tx *sql.Tx) error {
		for _, next := range statements {
			if _, err := tx.ExecContext(ctx, next.query, next.args...); err != nil {
				return err
			}
		}
		return nil
	})
	if skips(ctx, err) {
		return nil
	}
	return err
}

// transact runs work in one transaction, and commits unless work fails. On a full disk it may run work again.
func (s *Store) transact(ctx context.Context, doing string, work func(*sql.Tx) error) error {
	err := s.write(ctx, func() error {
		tx, err := s.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := work(tx); err != nil {
			return err
		}
		return tx.Commit()
	})
	if err != nil {
		return fmt.Errorf("%s: %w", doing, err)
	}
	return nil
}

// execOne is execOr within a transaction.
func execOne(ctx context.Context, tx *sql.Tx, none error, query string, args ...any) error {
	result, err := tx.ExecContext(ctx, query, args...)
	if err != nil {
		return err
	}
	rows, err := result.RowsAffected()
	if err == nil && rows == 0 {
		return none
	}
	return err
}

// storable replaces what PostgreSQL refuses in text, and a node's output may well hold.
func storable(args []any) []any {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			args[i] = strings.ReplaceAll(strings.ToValidUTF8(text, "\ufffd"), "\x00", "\ufffd")
		}
	}
	return args
}

// collect runs a query and scans each of its rows.
func collect[T any](ctx context.Context, s *Store, doing string, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	rows, err := s.reads.QueryContext(ctx, query, storable(args)...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", doing, err)
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		row, err := scan(rows)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", doing, err)
		}
		all = append(all, row)
	}
	if err := rows.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", doing, err)
	}
	return all, nil
}

// one is collect for a query that finds one row, or fails with ErrNotFound.
func one[T any](ctx context.Context, s *Store, doing string, scan func(*sql.Rows) (T, error), query string, args ...any) (T, error) {
	var none T
	all, err := collect(ctx, s, doing, scan, query, args...)
	if err != nil {
		return none, err
	} else if len(all) == 0 {
		return none, ErrNotFound
	}
	return all[0], nil
}

// column scans a row of one column.
func column[T any](rows *sql.Rows) (value T, err error) {
	err = rows.Scan(&value)
	return value, err
}

// millis stores a time as Unix milliseconds, and the zero time as 0.
func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// instant scans what millis stored.
type instant struct{ into *time.Time }

func (i instant) Scan(value any) error {
	ms, ok := value.(int64)
	if !ok {
		return fmt.Errorf("a time is stored as %T", value)
	}
	if ms != 0 {
		*i.into = time.UnixMilli(ms)
	}
	return nil
}
