package store

import (
	"errors"
	"slices"
	"testing"
)

func testShuttingOut(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	ann, bob := User{ID: "ann", Name: "ann"}, User{ID: "bob", Name: "bob"}
	root := Token{ID: "root", Kind: BearerToken, User: ann}
	child := Token{ID: "child", User: bob, Lineage: root.ChildLineage()}
	check(t, s.AddUser(ctx, ann), s.AddUser(ctx, bob), s.AddToken(ctx, root, "1"), s.AddToken(ctx, child, "2"))
	check(t, s.AddToken(ctx, Token{ID: "own", User: bob}, "3"))
	if err := s.RevokeToken(ctx, ""); !errors.Is(err, ErrNotFound) {
		t.Errorf("revoking no token gave %v", err)
	}
	check(t, s.RevokeToken(ctx, root.ID))
	// This is a request that was let in just before the revocation.
	late := s.AddToken(ctx, Token{ID: "late", User: ann, Lineage: root.ChildLineage()}, "4")
	if left := must(s.Tokens(ctx, "")); !errors.Is(late, ErrRevoked) || len(left) != 1 || left[0].ID != "own" {
		t.Errorf("a late token got %v, and these are left: %+v", late, left)
	}

	owned, entered, other := &Cluster{OwnerID: "ann"}, &Cluster{OwnerID: "bob"}, &Cluster{OwnerID: "bob"}
	for name, c := range map[string]*Cluster{"owned": owned, "entered": entered, "other": other} {
		c.Name, c.ID, c.CloudName = name, name, name
		check(t, s.AddCluster(ctx, c, Keys{}))
	}
	check(t, s.AddKeyHolder(ctx, entered, "ann"), s.AddKeyHolder(ctx, other, "bob"))
	check(t, s.SetUserAccess(ctx, "ann", "user", true), s.SetUserAccess(ctx, "ann", "user", false))
	revoked := func() (names []string) {
		for _, holder := range must(s.KeyHolders(ctx)) {
			if holder.Revoked {
				names = append(names, holder.Cluster)
			}
		}
		return slices.Sorted(slices.Values(names))
	}
	if got := revoked(); !slices.Equal(got, []string{"entered", "owned"}) {
		t.Errorf("the revoked keys are those of %v", got)
	}
	check(t, s.ReplaceKeys(ctx, owned, Keys{}))
	pending := must(s.ClustersWithPendingKeys(ctx))
	if len(revoked()) != 1 || len(pending) != 1 || must(s.KeyVersions(ctx))["owned"] != 1 {
		t.Errorf("after a rotation %v are revoked, and %v pending", revoked(), pending)
	}
}
