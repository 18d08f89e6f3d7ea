package agent

import (
	"cmp"
	"context"
	"os"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/tools"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/wire"
)

// supply is run by a script's own shell, so it sees the PATH that the script will.
func supply(ctx context.Context, dir nodedir.Dir, needed []string) int {
	toolbox(dir).Supply(ctx, needed)
	return 0
}

func toolbox(dir nodedir.Dir) tools.Node {
	identity, _ := dir.Identity()
	home, cache := os.Getenv("HOME"), cmp.Or(identity.Cache, dir.Path("cache"))
	return tools.Node{Home: home, Own: dir.Own(home), Cache: cache, Settings: toolSettings(dir), Log: os.Stderr}
}

func toolSettings(dir nodedir.Dir) wire.Tools {
	roster, _ := atomicfile.ReadJSON[wire.Roster](dir.RosterFile()) // absent until the first Configure
	return roster.Tools
}
