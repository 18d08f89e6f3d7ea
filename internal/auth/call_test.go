package auth

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/store"
)

func TestWhoMayUseACluster(t *testing.T) {
	anns := &store.Cluster{Name: "dev", OwnerID: "ann", Workspace: "lab"}
	member := func(id string, role Role, workspaces ...string) Call {
		return Call{Caller: Caller{ID: id}, Member: &Member{Role: role, Workspaces: workspaces}}
	}
	for name, test := range map[string]struct {
		call    Call
		refusal string
	}{
		"its owner":                     {member("ann", User, "lab"), ""},
		"its owner, off the workspace":  {member("ann", User, "default"), "may no longer use"},
		"another user of the workspace": {member("bob", User, "lab"), "someone else's"},
		"an admin of no workspace":      {member("root", Admin), ""},
		"the only user of a machine":    {Call{Caller: Caller{ID: "bob"}}, ""},
	} {
		err := test.call.MayUseCluster(anns)
		if test.refusal == "" && err != nil {
			t.Errorf("%s: %v", name, err)
		} else if test.refusal != "" && (!errcode.Is(err, errcode.Forbidden) || !strings.Contains(err.Error(), test.refusal)) {
			t.Errorf("%s: got %v, want %q", name, err, test.refusal)
		}
	}
}

func TestARoleThatDoesNotExistMayDoNothing(t *testing.T) {
	if err := (Call{Member: &Member{Role: "owner"}}).Needs(Viewer, "looking"); !errcode.Is(err, errcode.Forbidden) {
		t.Errorf("got %v", err)
	}
}

func TestLimitsRefuseOnlyWhatAddsToThem(t *testing.T) {
	limits := config.Limits{GPUs: new(4.0), HourlyCost: new(0.3)}
	for _, test := range []struct {
		held, more Usage
		key        string
	}{
		{Usage{GPUs: 3}, Usage{GPUs: 1}, ""},
		{Usage{GPUs: 3}, Usage{GPUs: 2}, "limits.gpus"},
		{Usage{GPUs: 8}, Usage{Clusters: 1}, ""},             // the limit was lowered, and this needs no GPU
		{Usage{HourlyCost: 0.1}, Usage{HourlyCost: 0.2}, ""}, // in floating point the sum is over 0.3
		{Usage{HourlyCost: 0.1}, Usage{HourlyCost: 0.21}, "limits.hourly_cost"},
	} {
		err := test.held.Check(limits, test.more)
		if (err == nil) != (test.key == "") || !strings.Contains(fmt.Sprint(err), test.key) {
			t.Errorf("%+v and %+v: got %v, want %q", test.held, test.more, err, test.key)
		}
	}
}
