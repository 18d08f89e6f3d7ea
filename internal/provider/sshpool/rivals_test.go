package sshpool

import (
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

func TestOneOfTwoRivalsWins(t *testing.T) {
	node := func(launch string, index int, made int64) hostedNode {
		return hostedNode{hosted: wire.HostedNode{Launch: launch, Index: index, Created: time.Unix(made, 0)}}
	}
	for name, nodes := range map[string][]hostedNode{
		"the older head":                  {node("loser", 0, 2), node("winner", 0, 1)},
		"a head against an older worker":  {node("loser", 1, 1), node("winner", 0, 2)},
		"the older worker, with no heads": {node("loser", 1, 2), node("winner", 2, 1)},
	} {
		if got := winner(nodes); got != "winner" {
			t.Errorf("%s: the %s won", name, got)
		}
	}
}
