package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/bucket"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/tool/rclone"
	"github.com/aloft-run/aloft/internal/wire"
)

type granting struct {
	provider.Provider
	refusal error
	granted []provider.BucketGrant
}

func (*granting) Traits() provider.Traits { return provider.Traits{Name: "aws"} }

func (g *granting) GrantBuckets(_ context.Context, _ provider.Ref, grants []provider.BucketGrant) (time.Duration, error) {
	g.granted = append(g.granted, grants...)
	return time.Minute, g.refusal
}

func TestARoleReplacesOnlyAKeyThatWouldExpireOrIsWithheld(t *testing.T) {
	sso := bucket.Access{Cloud: "aws", Temporary: true}
	for name, c := range map[string]struct {
		access     bucket.Access
		mode       wire.BucketMode
		identity   string
		team       bool
		refusal    error
		effectIn   time.Duration
		wantGrants string
		attached   bool
	}{
		"a mount under SSO":       {access: sso, mode: wire.Mount, effectIn: 20 * time.Second, wantGrants: "[{data uri true}]", attached: true},
		"a role that never works": {access: sso, mode: wire.Mount, effectIn: time.Hour, wantGrants: "[{data uri true}]"},
		"no right to make one":    {access: sso, mode: wire.Mount, refusal: errors.New("denied"), wantGrants: "[{data uri true}]"},
		"a copy under NO_UPLOAD":  {access: sso, mode: wire.Copy, identity: config.NoUpload, wantGrants: "[{data uri false}]", attached: true},
		"a copy under SSO":        {access: sso, mode: wire.Copy, wantGrants: "[]"},
		"a lasting key":           {access: bucket.Access{Cloud: "aws"}, mode: wire.Mount, wantGrants: "[]"},
		"the task's own key":      {access: bucket.Access{Cloud: "aws", Temporary: true, Given: true}, mode: wire.Mount, wantGrants: "[]"},
		"another cloud's store":   {access: bucket.Access{Cloud: "gcp", Temporary: true}, mode: wire.Mount, wantGrants: "[]"},
		"a team server":           {access: sso, mode: wire.Mount, identity: config.NoUpload, team: true, wantGrants: "[]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			cloud, began := &granting{refusal: c.refusal}, time.Now()
			settings, err := config.Load(config.Sources{
				Providers: config.Providers{{Name: "aws", IsCloud: true, Section: config.CloudSection()}},
				ReadFile:  func(string) ([]byte, error) { return nil, fs.ErrNotExist },
				Flags:     []string{"aws.remote_identity=" + cmp.Or(c.identity, config.LocalCredentials)},
			})
			if err != nil {
				t.Fatal(err)
			}
			m := &Manager{Config: settings, Providers: []provider.Provider{cloud}, Env: provider.Env{Team: c.team}}
			b := taskBucket{Access: c.access, FileMount: task.FileMount{Bucket: &task.Bucket{Mode: string(c.mode)}}}
			b.Remote = rclone.Remote{Path: "data/part", URI: "uri", Secrets: map[string]string{"session_token": "expires"}}
			attach := func(sent wire.Bucket) error {
				if !sent.Remote.IsAmbient() {
					t.Errorf("%s: the nodes were sent %q", name, sent.Remote.Secrets)
				} else if time.Since(began) < c.effectIn {
					return wire.Errorf(wire.NotYetGranted, "denied")
				}
				return nil
			}
			record := &store.Cluster{Offer: provider.Offer{Place: provider.Place{Provider: "aws"}}}
			attached := m.attachByGrant(t.Context(), record, b, wire.Bucket{Remote: b.Remote, Mode: c.mode}, attach, nil)
			if got := fmt.Sprint(cloud.granted); got != c.wantGrants || attached != c.attached {
				t.Errorf("%s: it granted %s, and attached is %v", name, got, attached)
			}
		})
	}
}
