package task

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

const (
	modeMount       = "MOUNT"
	modeCopy        = "COPY"
	modeMountCached = "MOUNT_CACHED"
)

// Bucket is object storage that is mounted on, or copied to, every node.
type Bucket struct {
	// Name is a bucket to create or reuse, and URI one that exists; one of them is set.
	Name string `json:"name,omitempty"`
	URI  string `json:"uri,omitempty"`
	// Folder is a local folder whose contents go to the bucket's root, and
	// Paths are local paths that go there under their own names.
	Folder string   `json:"folder,omitempty"`
	Paths  []string `json:"paths,omitempty"`
	// Store is empty for that of the task's cloud.
	Store string `json:"store,omitempty"`
	// Mode is MOUNT, COPY or MOUNT_CACHED.
	Mode       string `json:"mode"`
	Persistent bool   `json:"persistent"`
	ReadOnly   bool   `json:"read_only,omitempty"`
	// Cache is for MOUNT_CACHED, with the preset named by type filled in.
	Cache Cache `json:"cache,omitzero"`
	// Disk is for the store "volume", the older way to attach a GCP disk.
	Disk Disk `json:"disk,omitzero"`
}

// Cache tunes a cached mount. A zero field takes the default. Sizes read like 64M.
type Cache struct {
	Transfers     int           `json:"transfers,omitempty"`
	BufferSize    string        `json:"buffer_size,omitempty"`
	MaxSize       string        `json:"vfs_cache_max_size,omitempty"`
	MaxAge        time.Duration `json:"vfs_cache_max_age,omitempty"`
	ReadAhead     string        `json:"vfs_read_ahead,omitempty"`
	ReadChunkSize string        `json:"vfs_read_chunk_size,omitempty"`
	ReadStreams   int           `json:"vfs_read_chunk_streams,omitempty"`
	// WriteBack is nil for the default, as 0 means at once.
	WriteBack *time.Duration `json:"vfs_write_back,omitempty"`
}

func storesByScheme() map[string]string {
	return map[string]string{
		"s3": "s3", "gs": "gcs", "r2": "r2", "nebius": "nebius", "cw": "coreweave",
		"vastdata": "vastdata", "hf": "hf", "oci": "oci", "cos": "ibm", "https": "azure",
	}
}

var azureContainer = pattern(`^https://[^/.]+\.blob\.core\.windows\.net/[^/]`)

func (b *Bucket) setURI(n *yamlfile.Node) {
	b.URI = strings.TrimRight(n.Word(), "/")
	scheme, rest, _ := strings.Cut(b.URI, "://")
	store, known := storesByScheme()[scheme]
	depth := strings.Count(rest, "/")
	if store == "ibm" {
		depth-- // The region comes first.
	}
	switch {
	case !known || store == "azure" && !azureContainer().MatchString(b.URI):
		n.Errorf("%s is not a bucket; use s3://, gs://, r2://, cos://, oci://, nebius://, cw://, vastdata://, hf:// or an "+
			"Azure container's URL, or download it in setup", n.Show())
	case rest == "" || depth < 0:
		n.Errorf("%s lacks the bucket's name", n.Show())
	case b.Store != "" && b.Store != store:
		n.Errorf("%s is not in the store %s; remove store", n.Show(), b.Store)
	case depth > 0 && b.Mode != modeCopy && store != "azure" && store != "hf":
		n.Errorf("%s is a path inside a bucket, which cannot be mounted; mount the whole bucket, or set mode: COPY", n.Show())
	}
	b.Store = store
}

func (p *parser) bucket(n *yamlfile.Node) *Bucket {
	n.Fields("name", "source", "store", "mode", "persistent", "type", "config")
	name, source := n.Get("name"), n.Get("source")
	b := &Bucket{
		Name:       name.Word(),
		Store:      n.Get("store").OneOf(append(slices.Sorted(maps.Values(storesByScheme())), "volume")...),
		Mode:       modeMount,
		Persistent: n.Get("persistent") == nil || n.Get("persistent").Bool(),
	}
	if mode := n.Get("mode"); mode != nil {
		b.Mode = mode.OneOf(modeMount, modeCopy, modeMountCached)
	}
	if b.Store == "volume" {
		n.Get("config").Fields("disk_size", "disk_tier", "storage_type", "attach_mode", "auto_delete")
		b.Disk = readDisk(n.Get("config"))
		return b
	}

	switch {
	case source.Is(yamlfile.List):
		b.Paths = p.uploads(source)
	case strings.Contains(source.Text(), "://"):
		b.setURI(source)
	default:
		b.Folder, _ = p.localPath(source, folderOnly)
	}
	switch {
	case strings.Contains(b.Name, "://"):
		name.Errorf("%s is a URL; give it as source instead", name.Show())
	case b.URI != "" && b.Name != "":
		name.Errorf("the source already names the bucket; remove name")
	case b.URI == "" && name == nil:
		p.missing(n, "the bucket needs a name, or a source such as s3://BUCKET")
	}
	b.readOptions(n)
	if b.Store == "hf" && b.URI != "" && !strings.HasPrefix(b.URI, "hf://buckets/") && b.Mode != modeCopy {
		source.Warnf("a repository cannot be mounted, so each node downloads all of %s; to get less, name a folder in it", source.Show())
		b.Mode, b.ReadOnly, b.Cache = modeCopy, false, Cache{}
	}
	return b
}

func (p *parser) uploads(list *yamlfile.Node) []string {
	var paths []string
	taken := map[string]bool{}
	for _, item := range list.Items() {
		base := path.Base(item.Word())
		if strings.Contains(item.Value, "://") {
			item.Errorf("a list of sources takes local paths only")
			continue
		} else if taken[base] {
			item.Errorf("%s ends in the same name as another source, and would overwrite it in the bucket", item.Show())
		}
		local, _ := p.localPath(item, fileOrFolder)
		paths, taken[base] = append(paths, local), true
	}
	return paths
}

func (b *Bucket) readOptions(n *yamlfile.Node) {
	options := n.Get("config")
	options.Fields("mount", "mount_cached")
	preset, mount, cached := n.Get("type"), options.Get("mount"), options.Get("mount_cached")
	needs := func(option *yamlfile.Node, mode string) {
		if option != nil && b.Mode != mode {
			option.Key.Errorf("%s needs mode: %s", option.Name(), mode)
		}
	}
	needs(preset, modeMountCached)
	needs(cached, modeMountCached)
	needs(mount, modeMount)

	presets := map[string]Cache{
		"MODEL_CHECKPOINT_RO": {ReadStreams: 16, ReadChunkSize: "32M"},
		"MODEL_CHECKPOINT_RW": {ReadStreams: 16, ReadChunkSize: "32M", Transfers: 8},
		"DATASET_RO":          {ReadChunkSize: "8M"},
		"DATASET_RW":          {ReadChunkSize: "8M", Transfers: 16},
	}
	name := preset.OneOf(slices.Sorted(maps.Keys(presets))...)
	b.Cache, b.ReadOnly = presets[name].with(cached), strings.HasSuffix(name, "_RO")
	mount.Fields("read_only")
	for _, section := range []*yamlfile.Node{mount, cached} {
		if readOnly := section.Get("read_only"); readOnly != nil {
			b.ReadOnly = readOnly.Bool()
		}
	}
}

var cacheSize = pattern(`(?i)^\d+(\.\d+)?([bkmgtp](i?b?))?$`)

func (c Cache) with(n *yamlfile.Node) Cache {
	n.Fields("transfers", "buffer_size", "vfs_cache_max_size", "vfs_cache_max_age", "vfs_read_ahead",
		"vfs_read_chunk_size", "vfs_read_chunk_streams", "vfs_write_back", "read_only")
	for key, field := range map[string]*string{
		"buffer_size": &c.BufferSize, "vfs_cache_max_size": &c.MaxSize, "vfs_read_ahead": &c.ReadAhead, "vfs_read_chunk_size": &c.ReadChunkSize,
	} {
		if size := n.Get(key); size.Expect(yamlfile.Scalar) {
			if *field = size.Word(); !cacheSize().MatchString(*field) {
				size.Errorf("expected a size such as 64M or 10G, found %s", size.Show())
			}
		}
	}
	c.Transfers = n.Get("transfers").IntOr(c.Transfers, 1, yamlfile.Unlimited)
	c.ReadStreams = n.Get("vfs_read_chunk_streams").IntOr(c.ReadStreams, 0, yamlfile.Unlimited)
	c.MaxAge = n.Get("vfs_cache_max_age").Duration(time.Second)
	if delay := n.Get("vfs_write_back"); delay != nil {
		c.WriteBack = new(delay.Duration(time.Second))
	}
	return c
}
