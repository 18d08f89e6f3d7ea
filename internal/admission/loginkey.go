package admission

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// loginSeed implements provider.Env.LoginSeed. The store has it, so that all the servers on one
// database agree. One user also has it in a file, which opens their machines after the store is lost.
func loginSeed(db *store.Store, stateDir string, team bool) func(context.Context) ([]byte, error) {
	var mu sync.Mutex
	var seed []byte
	return func(ctx context.Context) (_ []byte, err error) {
		mu.Lock()
		defer mu.Unlock()
		if seed != nil {
			return seed, nil
		}
		path, fresh := filepath.Join(stateDir, "login_seed"), wire.NewKey()
		kept, _ := os.ReadFile(path) // absent until the first cloud is used
		if len(kept) == len(fresh) {
			fresh = kept
		}
		if seed, err = db.Secret(ctx, "login seed", fresh); err != nil || team || len(kept) == len(seed) {
			return seed, err
		}
		if err := atomicfile.Write(path, seed, 0o600); err != nil {
			seed = nil // so that the next call tries again
			return nil, fmt.Errorf("saving the key to cloud machines: %w", err)
		}
		return seed, nil
	}
}
