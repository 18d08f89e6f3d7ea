package sshpool

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// Two state folders can launch one name at once. A launch that sees the other's nodes before it
// has any gives way. If both have nodes, the one with the older head wins, and the other removes its own.
// If each has put a worker where the other wanted its head, the older worker decides.

func hasRival(ref provider.Ref, replies []hostReply) bool {
	return slices.ContainsFunc(nodesOf(ref, replies), func(r hostedNode) bool { return ref.IsOtherLaunch(r.hosted.Launch) })
}

// winner returns the launch that may keep its nodes, of which there must be some.
func winner(nodes []hostedNode) string {
	return slices.MinFunc(nodes, func(x, y hostedNode) int {
		a, b := x.hosted, y.hosted
		return cmp.Or(min(a.Index, 1)-min(b.Index, 1), a.Created.Compare(b.Created), cmp.Compare(a.Instance, b.Instance))
	}).hosted.Launch
}

// checkRivals returns provider.ErrNameTaken if another launch wins, by what it has put on any host of the pool.
func (l *launch) checkRivals(ctx context.Context) error {
	ref := l.spec.Ref
	hosts, err := l.hostsOf(ref)
	if ref.Launch == "" || len(hosts) == 1 || err != nil { // a single host has refused the second head by itself
		return err
	}
	replies := l.survey(ctx, ref.Region, hosts, wire.SurveyRequest{}, func([]hostReply) bool { return true })
	if nodes := nodesOf(ref, replies); len(nodes) > 0 && ref.IsOtherLaunch(winner(nodes)) {
		return provider.ErrNameTaken
	}
	return context.Cause(ctx)
}

// placeAfterRival places a node on a host once the launch that lost has removed its own node there.
func (l *launch) placeAfterRival(ctx context.Context, s hostReply, index int) error {
	const limit, askEvery = 10 * time.Minute, 500 * time.Millisecond // the other launch may first finish pulling its image
	l.events.Progressf("waiting for another launch of %s to leave %s", l.spec.Ref.Name, s.target.Address)
	return retry.Policy{Pause: askEvery, Limit: limit}.Do(ctx, func(int) error {
		if err := l.checkRivals(ctx); err != nil {
			return err
		}
		err := l.place(ctx, s, index)
		return retry.If(errors.Is(err, provider.ErrNameTaken), err)
	})
}
