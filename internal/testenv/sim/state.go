package sim

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/aloft-run/aloft/internal/store"
)

// stateFolder is the files of a store.
type stateFolder struct {
	database, key []byte
	reserveSize   int64
}

// emptyState is made once, as migrating a database takes as long as a schedule.
var emptyState = sync.OnceValues(func() (empty stateFolder, _ error) {
	dir, err := os.MkdirTemp("", "aloft-sim-")
	if err != nil {
		return empty, err
	}
	defer os.RemoveAll(dir)
	state, err := store.Open(context.Background(), dir)
	if err != nil {
		return empty, err
	}
	_, err = state.Seal("making the key", nil)
	if err = errors.Join(err, state.Close()); err != nil {
		return empty, err
	}
	database, databaseErr := os.ReadFile(filepath.Join(dir, "state.db"))
	key, keyErr := os.ReadFile(filepath.Join(dir, "secret.key"))
	reserve, err := os.Stat(filepath.Join(dir, "reserve"))
	if err = errors.Join(databaseErr, keyErr, err); err != nil {
		return empty, err
	}
	return stateFolder{database, key, reserve.Size()}, nil
})

// write replaces a folder. Its reserve is a sparse file, which the store takes for a full one.
func (f stateFolder) write(dir string) error {
	write := func(name string, data []byte) error { return os.WriteFile(filepath.Join(dir, name), data, 0o600) }
	return errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700), write("state.db", f.database), write("secret.key", f.key),
		write("reserve", nil), os.Truncate(filepath.Join(dir, "reserve"), f.reserveSize))
}

// OpenStore opens the schedule's SQLite database, which starts empty. Close it before opening it again,
// because one connection waits for another in real time.
func (s *Schedule) OpenStore() *store.Store {
	var state *store.Store
	var err error
	if s.dir == "" {
		empty, _ := emptyState() // the runner has checked it
		s.dir = filepath.Join(s.runner.scratch, "state")
		err = empty.write(s.dir)
	}
	if err == nil {
		state, err = store.Open(s.T.Context(), s.dir)
	}
	if err != nil {
		panic(err) // any goroutine may be the caller
	}
	return state
}
