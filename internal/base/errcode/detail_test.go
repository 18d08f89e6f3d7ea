package errcode

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
)

func TestADetailCrossesConnectionsAndLeavesTheCodeAlone(t *testing.T) {
	for want, err := range map[string]error{
		`{"code":"failed","message":"plain"}`:                             errors.New("plain"),
		`{"code":"forbidden","message":"no","kind":"rejected_by_policy"}`: WithKind(RejectedByPolicy, Errorf(Forbidden, "no")),
		`{"code":"failed","message":"dev: off","kind":"cluster_not_up","cluster_status":"STOPPED"}`: errors.Join(
			fmt.Errorf("dev: %w", WithDetail(Detail{Kind: ClusterNotUp, ClusterStatus: "STOPPED"}, errors.New("off")))),
	} {
		for hop := range 2 {
			text, _ := json.Marshal(Of(err))
			received := &Error{}
			if string(text) != want || json.Unmarshal(text, received) != nil {
				t.Errorf("hop %d: got %s, want %s", hop, text, want)
			}
			err = fmt.Errorf("%w", received)
		}
	}
	if WithKind(NotSupported, nil) != nil {
		t.Error("no error has become one")
	}
}
