package bucket

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv/stores"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

// serveHub plays the Hub, with the open model lab/open and the gated dataset lab/gated. It lists one entry to a page.
func serveHub(t *testing.T) string {
	commits := map[string]map[string]string{
		"c1": {"config.json": "one", "onnx/a #1.bin": "weights", "onnx/deep/b": "more"},
		"c2": {"config.json": "two"},
	}
	isAllowed := func(w http.ResponseWriter, req *http.Request) bool {
		if strings.Contains(req.URL.Path, "/gated/") && req.Header.Get("Authorization") != "Bearer hf_own" {
			w.WriteHeader(http.StatusUnauthorized)
			return false
		}
		return true
	}
	var mux http.ServeMux
	for api, root := range map[string]string{"/api/models/lab/open": "/lab/open", "/api/datasets/lab/gated": "/datasets/lab/gated"} {
		mux.HandleFunc(api+"/auth-check", func(w http.ResponseWriter, req *http.Request) { isAllowed(w, req) })
		mux.HandleFunc(api+"/revision/{name}", func(w http.ResponseWriter, req *http.Request) {
			commit := map[string]string{"main": "c1", "refs/pr/1": "c2"}[req.PathValue("name")]
			fmt.Fprintf(w, `{"sha": %q, "gated": %s}`, commit, map[string]string{"open": "false", "gated": `"manual"`}[path.Base(api)])
		})
		tree := func(w http.ResponseWriter, req *http.Request) {
			files, folder, query := commits[req.PathValue("commit")], req.PathValue("folder"), req.URL.Query()
			for _, name := range slices.Sorted(maps.Keys(files)) {
				if name > query.Get("cursor") && (folder == "" || strings.HasPrefix(name, folder+"/")) {
					query.Set("cursor", name)
					w.Header().Set("Link", `<https://elsewhere.invalid/?`+query.Encode()+`>; rel="next"`)
					_ = json.NewEncoder(w).Encode([]hubEntry{{"directory", "onnx", 0}, {"file", name, int64(len(files[name]))}})
					return
				}
			}
			if !query.Has("cursor") {
				w.WriteHeader(http.StatusNotFound)
			}
			fmt.Fprint(w, "[]")
		}
		mux.HandleFunc(api+"/tree/{commit}", tree)
		mux.HandleFunc(api+"/tree/{commit}/{folder...}", tree)
		mux.HandleFunc(root+"/resolve/{commit}/{file...}", func(w http.ResponseWriter, req *http.Request) {
			if text, exists := commits[req.PathValue("commit")][req.PathValue("file")]; !exists {
				http.NotFound(w, req)
			} else if isAllowed(w, req) {
				http.ServeContent(w, req, "", time.Time{}, strings.NewReader(text))
			}
		})
	}
	server := httptest.NewServer(&mux)
	t.Cleanup(server.Close)
	return server.URL
}

func resolve(t *testing.T, own environ.Vars, uri string) (rclone.Remote, error) {
	a, err := Finder{Sources: credentials.Sources{Own: own}, Config: &config.Config{}}.Find(t.Context(), &task.Bucket{Store: "hf", URI: uri})
	if err != nil {
		return rclone.Remote{}, err
	}
	remote, _, err := a.Resolve(t.Context(), http.DefaultClient)
	return remote, err
}

func contents(root string) (listed string) {
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		if text, err := os.ReadFile(path); err == nil {
			listed += fmt.Sprintf("%s=%s;", strings.TrimPrefix(path, root), text)
		}
		return nil
	})
	return listed
}

func TestARepositoryIsCopiedAtOneCommit(t *testing.T) {
	program := rclone.Program{Path: stores.Rclone(t), Env: environ.Vars{"HOME": t.TempDir()}}
	own, dir := environ.Vars{"HOME": t.TempDir(), "HF_ENDPOINT": serveHub(t), "HF_TOKEN": "hf_own"}, t.TempDir()
	for _, c := range []struct {
		uri, to, want string
		existing      rclone.Existing
	}{
		{uri: "hf://lab/open", to: "a", want: "/config.json=one;/onnx/a #1.bin=weights;/onnx/deep/b=more;"},
		{
			uri: "hf://lab/open@refs/pr/1", to: "a", existing: rclone.Existing{Foreign: true},
			want: "/config.json=two;/onnx/a #1.bin=weights;/onnx/deep/b=more;",
		},
		{uri: "hf://datasets/lab/gated/onnx", to: "b", want: "/a #1.bin=weights;/deep/b=more;"},
		{uri: "hf://lab/open/onnx/a #1.bin", to: "c", want: "=weights;"},
	} {
		remote, err := resolve(t, own, c.uri)
		if err != nil {
			t.Fatal(err)
		} else if hasToken := len(remote.Secrets) > 0; hasToken != strings.Contains(c.uri, "gated") {
			t.Errorf("for %s the nodes get %q", c.uri, remote.Secrets)
		}
		to := filepath.Join(dir, c.to)
		if err := program.Download(t.Context(), remote, remote.Path != "", to, c.existing, nil); err != nil || contents(to) != c.want {
			t.Errorf("%s gave %q, want %q: %v", c.uri, contents(to), c.want, err)
		}
	}

	remote, _ := resolve(t, own, "hf://lab/open@refs/pr/1")
	remote.Files = append(remote.Files, "withheld")
	if err := program.Download(t.Context(), remote, false, t.TempDir(), rclone.Existing{}, nil); err == nil {
		t.Error("a copy that lacks a file succeeded")
	}
}

func TestAMistakeAboutTheHubNamesItsFix(t *testing.T) {
	own := environ.Vars{"HOME": t.TempDir(), "HF_ENDPOINT": serveHub(t), "HF_TOKEN": "hf_stranger"}
	for uri, want := range map[string]string{
		"hf://datasets/lab/gated": "is gated: accept its terms",
		"hf://lab/open/absent":    "no such repository, revision or path",
		"hf://lab/absent":         "no such repository",
		"hf://datasets/lab":       "must read hf://OWNER/MODEL",
		"hf://buckets/lab":        "must read hf://OWNER/MODEL",
		"hf://buckets/lab/runs":   "set HF_ACCESS_KEY_ID",
	} {
		if _, err := resolve(t, own, uri); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(err.Error(), "hf_stranger") {
			t.Errorf("%s gave %v, want %q", uri, err, want)
		}
	}
}

func TestABucketOnTheHubGoesThroughItsGateway(t *testing.T) {
	given := environ.Vars{"HF_ACCESS_KEY_ID": "HFAK1", "HF_SECRET_ACCESS_KEY": "secret"}
	finder := Finder{Sources: credentials.Sources{Given: given}, Config: &config.Config{}}
	for _, b := range []task.Bucket{{Store: "hf", URI: "hf://buckets/lab/runs"}, {Store: "hf", Name: "lab/runs"}} {
		a, err := finder.Find(t.Context(), &b)
		if r := a.Remote.WithMarkers(); err != nil || r.URI != "hf://buckets/lab/runs" || r.Path != "runs" ||
			a.Endpoint() != "https://s3.hf.co/lab" || r.Settings["directory_markers"] != "false" {
			t.Errorf("%+v is at %+v: %v", b, r, err)
		}
	}
}
