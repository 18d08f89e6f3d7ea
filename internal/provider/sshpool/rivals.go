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

func hasRival(ref provider.Ref, replies []hostReply) bool {
	return slices.ContainsFunc(nodesOf(ref, replies), func(r hostedNode) bool { return ref.IsOtherLaunch(r.hosted.Launch) })
}

// checkHead returns provider.ErrNameTaken if another launch has put an older head on any host of the pool.
func (l *launch) checkHead(ctx context.Context) error {
	ref := l.spec.Ref
	hosts, err := l.hostsOf(ref)
	if ref.Launch == "" || len(hosts) == 1 || err != nil { // a single host has refused the second head by itself
		return err
	}
	replies := l.survey(ctx, ref.Region, hosts, wire.SurveyRequest{}, func([]hostReply) bool { return true })
	heads := slices.DeleteFunc(nodesOf(ref, replies), func(r hostedNode) bool { return r.hosted.Index > 0 })
	slices.SortFunc(heads, func(a, b hostedNode) int {
		return cmp.Or(a.hosted.Created.Compare(b.hosted.Created), cmp.Compare(a.hosted.Instance, b.hosted.Instance))
	})
	if len(heads) > 0 && ref.IsOtherLaunch(heads[0].hosted.Launch) {
		return provider.ErrNameTaken
	}
	return context.Cause(ctx)
}

// placeAfterRival places a worker on a host once the launch that lost has removed its own node there.
func (l *launch) placeAfterRival(ctx context.Context, s hostReply, index int) error {
	const limit, askEvery = 10 * time.Minute, 500 * time.Millisecond // the other launch may first finish pulling its image
	l.events.Progressf("waiting for another launch of %s to leave %s", l.spec.Ref.Name, s.target.Address)
	return retry.Policy{Pause: askEvery, Limit: limit}.Do(ctx, func(int) error {
		if err := l.checkHead(ctx); err != nil {
			return err
		}
		err := l.place(ctx, s, index)
		return retry.If(errors.Is(err, provider.ErrNameTaken), err)
	})
}
