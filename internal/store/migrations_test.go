package store

import (
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/pressly/goose/v3"
)

// test/formats opens whole states of each release. These are the rows that its fixtures lack, as they need infrastructure.
func TestTeamRecordsOfTheFirstFormatMigrate(t *testing.T) {
	const firstFormat = 7
	dir, ctx := t.TempDir(), t.Context()
	db := must(sql.Open("sqlite", filepath.Join(dir, "state.db")))
	must(must(goose.NewProvider(goose.DialectSQLite3, db, migrationFiles())).UpTo(ctx, firstFormat))
	must(db.ExecContext(ctx, `
		INSERT INTO users VALUES ('ann', 'ann', 'user', FALSE, '', '', FALSE, 1), ('bob', 'bob', 'user', FALSE, '', '', FALSE, 1),
			('gone', 'gone', 'admin', FALSE, '', '', TRUE, 1);
		INSERT INTO tokens VALUES ('kept', '1', 'ann', 'bearer', '', 1, 0, 0, FALSE),
			('browser', '2', 'ann', 'session', '', 1, 0, 0, FALSE),
			('dormant', '3', 'gone', 'bearer', '', 1, 0, 0, FALSE);
		INSERT INTO volumes VALUES ('early', 'ann', 'ann', 1000, 0, '{"name": "early"}'),
			('private', 'ann', 'ann', 3000, 0, '{"name": "private"}');
		INSERT INTO audit VALUES (2000000000, 'ann', 'ann', '', 'volumes/apply', '', 'lab', 'r', 'accepted', ''),
			(1000000000, 'bob', 'bob', '', 'clusters/access', 'dev', 'default', '', 'done', ''),
			(2000000000, 'gone', 'gone', '', 'clusters/access', 'dev-worker1', 'default', '', 'done', '');
		INSERT INTO cluster_usage VALUES ('id', 'dev', 'ann', 'ann', '{}', '{}', 1500, 0);
		INSERT INTO clusters VALUES ('dev', 'id', 'dev', 'ann', 'ann', 'UP', '', TRUE, 1, 1, 0, 0,
			'', '', '', '', '', '{}', '{}', '[]', '{}', 'default', '')`))
	check(t, db.Close())

	s := database{Options{Dir: dir}, t}.connect()
	if volumes := must(s.Volumes(ctx)); volumes[0].Workspace != "default" || volumes[1].Workspace != "lab" {
		t.Errorf("the volumes are %+v", volumes)
	}
	if tokens := must(s.Tokens(ctx, "")); len(tokens) != 1 || tokens[0].ID != "kept" {
		t.Errorf("the live tokens are %+v", tokens)
	}
	holders := must(s.KeyHolders(ctx))
	for _, holder := range holders {
		if holder.Revoked != (holder.User.ID == "gone") {
			t.Errorf("a holder is %+v", holder)
		}
	}
	if len(holders) != 2 {
		t.Errorf("the holders are %+v", holders)
	}
}
