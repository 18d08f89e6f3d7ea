package gcp_test

import (
	"cmp"
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

func (f *fake) answerIAM(verb string, req *http.Request, m *machine, body []byte) (int, string) {
	var asked struct {
		AccountID string
		Policy    json.RawMessage
	}
	_ = json.Unmarshal(body, &asked) // it has been checked
	switch {
	case f.noIAM:
		return http.StatusForbidden, "You lack the permission."
	case verb == "get" && !slices.Contains(f.accounts, path.Base(req.URL.Path)):
		return http.StatusNotFound, ""
	case verb == "create":
		f.accounts = append(f.accounts, asked.AccountID+"@research.iam.gserviceaccount.com")
	case verb == "getIamPolicy":
		return http.StatusOK, cmp.Or(m.policy, `{"etag": "ACAB"}`)
	case verb == "setIamPolicy":
		m.policy = string(asked.Policy)
	}
	return http.StatusOK, "{}"
}

func isFromNode(req *http.Request) bool {
	return req.Header.Get("Authorization") == "Bearer granted to a node"
}

func (f *fake) mayEnd(name string, isTPU bool) bool {
	return isTPU && f.tpuRole || f.machines[name].mayDeleteItself()
}

func (f *fake) endsItself(verb, name string, isTPU bool) bool {
	return (verb == "delete" || verb == "stop") && f.mayEnd(name, isTPU)
}

// answerNode answers a node's proof, and refuses a node that may not end itself.
func answerNode(verb string, mayEnd bool, body []byte) (int, string) {
	switch {
	case verb == "testIamPermissions" && mayEnd:
		return http.StatusOK, string(body)
	case verb == "testIamPermissions", verb == "get" && mayEnd:
		return http.StatusOK, "{}"
	}
	return http.StatusForbidden, "The account lacks the permission."
}

func (m *machine) mayDeleteItself() bool {
	return m != nil && strings.Contains(m.policy, `{"role":"roles/compute.instanceAdmin.v1","members":["serviceAccount:`+m.account+`"]}`)
}

// obeyShutdowns stops each instance that has powered itself off. A TPU that does so is still billed.
func (f *fake) obeyShutdowns() {
	for _, m := range f.machines {
		if m.tpuType == "" && m.hosts[0].WantsOff() {
			m.hosts[0].Off()
		}
	}
}

func (f *fake) onlyMachine() (only machine) {
	f.with(func() {
		for _, m := range f.machines {
			only = *m
		}
	})
	return only
}

func TestAMachineMayOnlyDeleteItselfAndOnlyUnderAutodown(t *testing.T) {
	t.Parallel()
	w, api := subject().Setup(t)
	f := api.(*fake)
	wantRight := func(want bool, args ...string) {
		t.Helper()
		w.User.Must(args...)
		if m := f.onlyMachine(); !strings.HasPrefix(m.account, "aloft-") || m.mayDeleteItself() != want {
			t.Fatalf("after %q the machine runs as %q, and its policy is %s", args, m.account, m.policy)
		}
	}
	wantRight(false, subject().Launch("dev", "--config", "gcp.remote_identity=NO_UPLOAD")...)
	wantRight(true, "autostop", "-y", "dev", "-i", "60", "--down")
	wantRight(false, "autostop", "-y", "dev", "-i", "60")
	w.User.Must("autostop", "-y", "dev", "-i", "0", "--down")
	vmtest.AwaitRunning(t, f, 0)
	if c := w.Status(); c.Status != "gone" {
		t.Errorf("after autodown it is %s", c.Status)
	}
}

func TestAutodownPowersOffWhereItMayNotDelete(t *testing.T) {
	t.Parallel()
	for _, identity := range []string{"SERVICE_ACCOUNT", "LOCAL_CREDENTIALS"} { // an account with no role, and none at all
		t.Run(identity, func(t *testing.T) {
			t.Parallel()
			w, api := subject().Setup(t)
			f := api.(*fake)
			f.with(func() { f.noIAM = true })
			w.User.Must(subject().Launch("dev", "--config", "gcp.remote_identity="+identity)...)
			w.User.Must("autostop", "-y", "dev", "-i", "0", "--down")
			vmtest.AwaitRunning(t, f, 0)
			if c := w.Status(); c.Status != "STOPPED" {
				t.Errorf("after autodown it is %s", c.Status)
			}
		})
	}
}

func TestAutodownIsRefusedOnATPUThatCouldNotDoIt(t *testing.T) {
	t.Parallel()
	w, api := subject().Setup(t)
	f := api.(*fake)
	f.with(func() { f.tpuRole = false })
	launch := subject().Launch("dev", "--gpus", "tpu-v6e-1")
	vmtest.Want(t, w.User.Run(append(launch, "--down", "--config", "gcp.remote_identity=NO_UPLOAD")...).Stderr, "cannot honour autostop")
	w.User.Must(launch...)
	vmtest.Want(t, w.User.Run("autostop", "-y", "dev", "--down").Stderr, "head cannot end itself", "roles/tpu.admin")
}
