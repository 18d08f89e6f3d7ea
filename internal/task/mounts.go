package task

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// Volume is persistent storage at a path: a named volume, or else one that lives as long as the cluster.
type Volume struct {
	Path    string `json:"path"`
	Name    string `json:"name,omitempty"`
	SubPath string `json:"sub_path,omitempty"`
	// Ephemeral describes a volume that has no name.
	Ephemeral VolumeSpec `json:"ephemeral,omitzero"`
}

func (p *parser) fileMounts(n *yamlfile.Node, hasWorkdir bool) []FileMount {
	var mounts []FileMount
	taken := map[string]bool{}
	for _, entry := range n.Entries() {
		written := entry.Key.Word()
		mount := FileMount{Destination: strings.TrimRight(written, "/")}
		switch cleaned := path.Clean(written); {
		case strings.Contains(written, "://"):
			entry.Key.Errorf("%s is a URL, but the key is the path on the node; write PATH: URL", entry.Key.Show())
		case mount.Destination == "":
			entry.Key.Errorf("%s cannot be mounted over; name a folder below it", entry.Key.Show())
		case hasWorkdir && cleaned == "~/sky_workdir":
			entry.Key.Errorf("the workdir goes to ~/sky_workdir; choose another path, or remove workdir")
		case taken[cleaned]:
			entry.Key.Errorf("another entry also mounts at %s; keep one", entry.Key.Show())
		default:
			taken[cleaned] = true
		}

		switch {
		case entry.Is(yamlfile.Map):
			mount.Bucket = p.bucket(entry)
		case entry.Is(yamlfile.List):
			entry.Errorf("expected one source, found a list; give each its own entry")
		case entry.Word() == "":
			entry.Errorf("there is no source; give a local path or a bucket")
		case strings.Contains(entry.Value, "://"):
			mount.Bucket = &Bucket{Mode: modeCopy, Persistent: true}
			mount.Bucket.setURI(entry)
		default:
			var isFile bool
			if mount.Source, isFile = p.localPath(entry, fileOrFolder); isFile && written != mount.Destination {
				entry.Key.Errorf("%s ends in / but its source is a file; add the file's name", entry.Key.Show())
			}
		}
		mounts = append(mounts, mount)
	}
	return mounts
}

var subPath = pattern(`^[a-zA-Z0-9._-][a-zA-Z0-9._/-]*$`)

func readVolumes(root *yamlfile.Node) []Volume {
	var volumes []Volume
	for _, entry := range root.Get("volumes").Entries() {
		if !path.IsAbs(entry.Name()) {
			entry.Key.Errorf("%s must be an absolute path", entry.Key.Show())
		}
		volumes = append(volumes, readVolume(entry))
	}
	// This is the form in which SkyPilot writes volumes into the tasks that it saves.
	for _, item := range root.Get("volume_mounts").Items() {
		if item.Expect(yamlfile.Map) {
			volumes = append(volumes, Volume{Path: item.Get("path").Word(), Name: item.Get("volume_name").Word()})
		}
	}
	return volumes
}

func readVolume(n *yamlfile.Node) Volume {
	v := Volume{Path: path.Clean(n.Name())}
	switch {
	case !n.Is(yamlfile.Map):
		if v.Name = n.Word(); v.Name == "" && !n.Is(yamlfile.List) {
			n.Errorf("expected the name of a volume, or {size: …} for a new one")
		}
	case n.Get("name") != nil:
		n.Fields("name", "sub_path")
		v.Name, v.SubPath = n.Get("name").Word(), n.Get("sub_path").Word()
		if v.SubPath != "" && (!subPath().MatchString(v.SubPath) || slices.Contains(strings.Split(v.SubPath, "/"), "..")) {
			n.Get("sub_path").Errorf("expected a relative path of letters, digits and . _ - / that has no .. in it")
		}
	default:
		n.Fields("name", "size", "type", "labels", "config")
		v.Ephemeral.Type = cmp.Or(n.Get("type").OneOf(VolumeClaim), VolumeClaim)
		v.Ephemeral.readShape(n)
	}
	return v
}

func readDisks(n *yamlfile.Node) []Disk {
	var disks []Disk
	for _, item := range n.Items() {
		item.Fields("path", "name", "disk_size", "disk_tier", "storage_type", "attach_mode", "auto_delete")
		disk := readDisk(item)
		disk.Path, disk.Name = item.Require("path").Word(), item.Get("name").Word()
		disks = append(disks, disk)
	}
	return disks
}

func readDisk(n *yamlfile.Node) Disk {
	return Disk{
		SizeGB:      readWholeGB(n.Get("disk_size")),
		Tier:        readDiskTier(n.Get("disk_tier")),
		StorageType: n.Get("storage_type").OneOf("network", "instance"),
		AttachMode:  n.Get("attach_mode").OneOf("read_write", "read_only"),
		AutoDelete:  n.Get("auto_delete").Bool(),
	}
}
