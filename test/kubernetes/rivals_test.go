package kubernetes_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestTwoStateFoldersLaunchOneNameAtOnce(t *testing.T) {
	w := newWorld(t)
	users := []*testenv.User{w.User, w.NewUser(image())}
	users[1].Vars["SKYPILOT_USER_ID"] = w.Vars["SKYPILOT_USER_ID"]
	results := make([]testenv.Result, len(users))
	var launches sync.WaitGroup
	for i, user := range users {
		user.Must("check", "k8s") // so that neither is held up by making its state
		launch := []string{"launch", "-y", "-c", "c", "echo ran >>~/runs"}
		launches.Go(func() { results[i] = user.Run(launch...) })
	}
	launches.Wait()
	won := slices.IndexFunc(results, func(r testenv.Result) bool { return r.Code == 0 })
	if won < 0 || results[1-won].Code == 0 {
		t.Fatalf("one launch must win:\n%s\n%s", results[0].Output(), results[1].Output())
	}
	winner, loser := users[won], users[1-won]
	w.has(results[1-won].Stderr, "already has a cluster of yours named c .*status --discover")
	w.has(loser.Must("status", "-o", "json"), `^\[\]`)
	w.has(winner.Must("exec", "c", "echo runs=$(cat ~/runs | wc -l)"), "runs=1$")

	loser.Must("status", "--discover")
	w.has(loser.Must("exec", "c", "cat ~/runs"), `\) ran$`)
	loser.Must("down", "-y", "c")
}

// A cluster that has its anchor and no pod is what the slower of two launches can find.
func TestALaunchDoesNotTakeAnotherLaunchsAnchor(t *testing.T) {
	w := newWorld(t)
	other := w.NewUser(image())
	other.Vars["SKYPILOT_USER_ID"] = w.Vars["SKYPILOT_USER_ID"]
	w.Must(w.launch("c", "")...)
	w.Kubectl("delete", "pod", head("c"), "--now")
	w.has(other.Run("launch", "-y", "-c", "c").Stderr, "already has a cluster of yours named c ")
	w.has(w.get("configmap/c-0123abcd", "[{.metadata.deletionTimestamp}]"), `^\[\]$`)
	w.has(w.Must(w.launch("c", "", "echo repaired")...), `\) repaired$`)
}
