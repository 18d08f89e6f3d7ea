package bucket

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/tool/rclone"
)

const (
	// maxHubFiles keeps the list that goes to each node to a few megabytes.
	maxHubFiles = 100_000
	hubTimeout  = 3 * time.Minute
	hubAdvice   = "run `hf auth login`, or give the task the secret HF_TOKEN"
)

// Repository is a model, dataset or space on the Hugging Face Hub, or a path in one.
type Repository struct {
	endpoint, token string
	// kind is models, datasets or spaces.
	kind, id, revision, path string
}

var (
	hubBucket = regexp.MustCompile(`^buckets/([\w.-]+)/([\w.-]+(?:/.*)?)$`)
	// A revision ends at the next slash, but for the Hub's own references.
	hubRepository = regexp.MustCompile(`^(?:(models|datasets|spaces)/)?([\w.-]+/[\w.-]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.+))?$`)
	nextPage      = regexp.MustCompile(`<([^>]+)>;\s*rel="next"`)
)

// huggingFace reaches a bucket through the Hub's S3 gateway. A repository has to be listed before it can be read.
func (f Finder) huggingFace(ctx context.Context, at location) (Access, error) {
	if parts := hubBucket.FindStringSubmatch(at.path); parts != nil {
		return f.hubBucket(ctx, parts[1], parts[2])
	}
	parts := hubRepository.FindStringSubmatch(at.path)
	if parts == nil || strings.HasPrefix(at.path, "buckets/") || parts[1] == "" && strings.HasPrefix(at.path, "datasets/") {
		return Access{}, fmt.Errorf("hf://%s must read hf://OWNER/MODEL, hf://datasets/OWNER/NAME or hf://buckets/OWNER/NAME", at.path)
	}
	revision, err := url.PathUnescape(cmp.Or(parts[3], "main"))
	if err != nil {
		return Access{}, fmt.Errorf("the revision of hf://%s: %w", at.path, err)
	}
	repository := &Repository{
		endpoint: strings.TrimSuffix(cmp.Or(f.Get("HF_ENDPOINT"), "https://huggingface.co"), "/"), token: f.HuggingFaceToken(),
		kind: cmp.Or(parts[1], "models"), id: parts[2], revision: revision, path: parts[4],
	}
	return Access{
		Remote:     rclone.Remote{URI: "hf://" + at.path, Settings: map[string]string{"type": "http", "endpoint": repository.endpoint}},
		Repository: repository, Given: f.Given["HF_TOKEN"] != "", Advice: hubAdvice,
	}, nil
}

func (f Finder) hubBucket(ctx context.Context, owner, inside string) (Access, error) {
	ring := f.AWS()
	ring.Prefix, ring.Profile = "HF", "hf"
	const gateway = "https://s3.hf.co"
	vendor := s3Vendor{root: "hf://buckets/" + owner + "/", dialect: "Other", keyring: ring, endpoint: gateway}
	a, err := f.s3(ctx, vendor, location{store: "hf", path: inside})
	if err != nil {
		return a, err
	} else if !a.HasKey() {
		return a, fmt.Errorf("%s needs S3 credentials, which you generate from a token at https://huggingface.co/settings/tokens; "+
			"set HF_ACCESS_KEY_ID and HF_SECRET_ACCESS_KEY, or put them in the profile hf of ~/.aws/credentials", a.Remote.URI)
	}
	settings := a.Remote.Settings
	if strings.HasPrefix(settings["endpoint"], gateway+"/") { // the profile may name an owner of its own
		settings["endpoint"] = gateway
	}
	settings["endpoint"] = strings.TrimSuffix(settings["endpoint"], "/") + "/" + owner
	// The gateway has one region and one kind of listing, and takes no key that ends in a slash.
	settings["region"], settings["list_version"], settings["directory_markers"] = "us-east-1", "2", "false"
	return a, nil
}

type hubEntry struct {
	Type, Path string
	Size       int64
}

// Resolve returns the files as they are now, so that every node gets the same commit, and their size.
// The nodes get the user's own token only for a repository that needs it.
func (a Access) Resolve(ctx context.Context, client *http.Client) (_ rclone.Remote, size int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, hubTimeout)
	defer cancel()
	r, remote := a.Repository, a.Remote
	var info struct {
		SHA     string
		Private bool
		// Gated is false, or says how access is approved.
		Gated json.RawMessage
	}
	api := r.endpoint + "/api/" + r.kind + "/" + r.id
	if _, err := r.call(ctx, client, api+"/revision/"+url.PathEscape(r.revision)+"?expand=sha&expand=private"+r.gate(), &info); err != nil {
		return remote, 0, fmt.Errorf("%s: %w", remote.URI, err)
	}
	folder, files, err := r.list(ctx, client, api+"/tree/"+url.PathEscape(info.SHA))
	if err != nil {
		return remote, 0, fmt.Errorf("%s: %w", remote.URI, err)
	}
	for _, file := range files {
		remote.Files, size = append(remote.Files, strings.TrimPrefix(file.Path, folder+"/")), size+file.Size
	}
	if folder != r.path {
		remote.Path = remote.Files[0]
	}
	root := strings.TrimPrefix("/"+r.kind, "/models") + "/" + r.id + "/resolve/" + url.PathEscape(info.SHA)
	remote = remote.With("url", r.endpoint+root+escapePath(folder)+"/")
	isGated := len(info.Gated) > 0 && string(info.Gated) != "false"
	if isGated { // anyone may list it, and its README and licence are open
		if _, err := r.call(ctx, client, api+"/auth-check", nil); err != nil {
			return remote, 0, fmt.Errorf("%s is gated: accept its terms on its page, and %s: %w", remote.URI, hubAdvice, err)
		}
	}
	if r.token != "" && (a.Given || info.Private || isGated) {
		remote.Secrets = map[string]string{"headers": "Authorization,Bearer " + r.token}
	}
	return remote, size, nil
}

// gate asks whether the repository is gated, which a space cannot be.
func (r *Repository) gate() string {
	if r.kind == "spaces" {
		return ""
	}
	return "&expand=gated"
}

// escapePath returns a path as the end of a URL, with its leading slash.
func escapePath(name string) string {
	return strings.TrimSuffix((&url.URL{Path: "/" + name}).EscapedPath(), "/")
}

var errNotOnHub = errors.New("the Hub has no such repository, revision or path")

// list returns the files at the repository's path, and the folder that they are in.
func (r *Repository) list(ctx context.Context, client *http.Client, tree string) (folder string, files []hubEntry, err error) {
	folder = r.path
	files, err = r.pages(ctx, client, tree+escapePath(folder)+"?recursive=true", "")
	if errors.Is(err, errNotOnHub) && r.path != "" { // it may be one file
		folder, _ = path.Split(r.path)
		folder = strings.TrimSuffix(folder, "/")
		files, err = r.pages(ctx, client, tree+escapePath(folder), r.path)
	}
	if err == nil && len(files) == 0 {
		err = errNotOnHub
	}
	return folder, files, err
}

// pages returns the files of a listing, or only the one that is named.
func (r *Repository) pages(ctx context.Context, client *http.Client, address, only string) (files []hubEntry, _ error) {
	for address != "" {
		var page []hubEntry
		header, err := r.call(ctx, client, address, &page)
		if err != nil {
			return nil, err
		}
		for _, entry := range page {
			if entry.Type == "file" && (only == "" || entry.Path == only) {
				files = append(files, entry)
			}
		}
		if len(files) > maxHubFiles {
			return nil, fmt.Errorf("it is over the limit of %d files; name a folder in it", maxHubFiles)
		}
		current := address
		address = ""
		if next := nextPage.FindStringSubmatch(header.Get("Link")); next != nil { // only its query, as a mirror may link to the Hub itself
			base, _, _ := strings.Cut(current, "?")
			_, query, _ := strings.Cut(next[1], "?")
			address = base + "?" + query
		}
	}
	return files, nil
}

func (r *Repository) call(ctx context.Context, client *http.Client, address string, reply any) (http.Header, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if r.token != "" {
		req.Header.Set("Authorization", "Bearer "+r.token)
	}
	res, err := client.Do(req)
	if err != nil {
		return nil, fmt.Errorf("asking the Hub: %w", err)
	}
	defer res.Body.Close()
	switch res.StatusCode {
	case http.StatusOK:
	case http.StatusNotFound:
		return nil, errNotOnHub
	case http.StatusUnauthorized, http.StatusForbidden: // the Hub answers so for a repository that does not exist, too
		return nil, fmt.Errorf("%w, or it does not exist; check its name, or %s", rclone.ErrDenied, hubAdvice)
	default:
		return nil, fmt.Errorf("the Hub answered %s; try again", res.Status)
	}
	if reply != nil && json.NewDecoder(io.LimitReader(res.Body, 64<<20)).Decode(reply) != nil {
		return nil, errors.New("the Hub's reply is not the JSON that was expected; check HF_ENDPOINT")
	}
	return res.Header, nil
}
