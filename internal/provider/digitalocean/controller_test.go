package digitalocean

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/rest/resttest"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/testenv"
)

func TestAControllerLaunchesWithTheLentKey(t *testing.T) {
	t.Parallel()
	w, fake := subject.Setup(t)
	fleet, user := fake.(*resttest.Fleet), w.User
	user.Vars["SKYPILOT_USER_ID"] = "abcd1234"
	user.Write("~/.aloft/config.yaml", "tools: {supply: false}\njobs: {controller: {resources: {infra: do}}}\n")
	const controller = "sky-jobs-controller-abcd1234"

	vmtest.Want(t, user.Must("jobs", "launch", "-y", "echo $((6 * 7))"), "given your API key", ") 42")
	vmtest.AwaitRunning(t, fleet, 1)

	fleet.Look(func() { fleet.Act("stop", fleet.Machines[len(fleet.Machines)-1].ID) })
	vmtest.Want(t, user.Must("status", "-r"), "STOPPED")
	if fleet.Running() != 0 {
		t.Error("status started the controller")
	}
	vmtest.Want(t, user.Must("jobs", "queue"), "SUCCEEDED")

	testenv.Eventually(t, time.Minute, func() error {
		down := user.Command("down", controller)
		down.Stdin = strings.NewReader("delete\n")
		if result := testenv.Capture(t, down); result.Code != 0 {
			return errors.New(result.Output())
		}
		return nil
	})
	if left := fleet.Leftovers(); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}
