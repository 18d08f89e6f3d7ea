package task

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
)

// The types of volume.
const (
	VolumeClaim    = "k8s-pvc"
	VolumeHostPath = "k8s-hostpath"
	VolumeRunPod   = "runpod-network-volume"
)

// AccessMode says how many nodes can use a volume at once.
type AccessMode string

// The access modes, as Kubernetes names them.
const (
	ReadWriteOnce    AccessMode = "ReadWriteOnce"
	ReadWriteOncePod AccessMode = "ReadWriteOncePod"
	ReadWriteMany    AccessMode = "ReadWriteMany"
	ReadOnlyMany     AccessMode = "ReadOnlyMany"
)

// IsExclusive reports whether only one node can have the volume.
func (m AccessMode) IsExclusive() bool { return m == ReadWriteOnce || m == ReadWriteOncePod }

// VolumeSpec is a volume file, or a volume that a task describes in place.
type VolumeSpec struct {
	Name        string            `json:"name,omitempty"`
	Type        string            `json:"type"`
	Cloud       string            `json:"cloud,omitempty"`
	Region      string            `json:"region,omitempty"`
	Zone        string            `json:"zone,omitempty"`
	SizeGB      int               `json:"size_gb,omitempty"`
	UseExisting bool              `json:"use_existing,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`

	Namespace    string     `json:"namespace,omitempty"`
	StorageClass string     `json:"storage_class,omitempty"`
	AccessMode   AccessMode `json:"access_mode,omitempty"`

	HostPath string `json:"host_path,omitempty"`
	// Cleanup empties HostPath on every node when the volume is deleted.
	Cleanup bool `json:"cleanup,omitempty"`
}

var volumeName = pattern(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// ParseVolume reads a volume file, which is nil if there are only flags. Flags beat the file.
func ParseVolume(name string, data []byte, flags []Field, providers config.Providers) (VolumeSpec, error) {
	var report yamlfile.Report
	root := report.NewMap(yamlfile.Pos{Source: cmp.Or(name, "the flags")})
	if documents := report.Parse(name, data); len(documents) > 1 {
		documents[1].Errorf("a volume file describes one volume; put this one in a file of its own")
	} else if len(documents) == 1 && documents[0].Expect(yamlfile.Map) {
		root = documents[0]
	}
	if err := report.Err(); err != nil {
		return VolumeSpec{}, err
	}
	for _, flag := range flags {
		root.Set(flag.Key, report.NewScalar(yamlfile.Pos{Source: flag.Flag}, flag.Value))
	}

	root.Fields("name", "type", "infra", "size", "use_existing", "labels", "config")
	v := VolumeSpec{Name: root.Require("name").Word(), UseExisting: root.Get("use_existing").Bool()}
	if n := root.Get("name"); n != nil && !volumeName().MatchString(v.Name) {
		n.Errorf("%s cannot name a volume; use up to 63 lower-case letters, digits and -", n.Show())
	}
	v.Type = root.Require("type").OneOf(VolumeClaim, VolumeHostPath, VolumeRunPod)
	infra := root.Get("infra")
	v.Cloud, v.Region, v.Zone = readInfra(infra, providers)
	for _, p := range providers {
		if slices.Contains(p.VolumeTypes, v.Type) {
			if infra != nil && v.Cloud != p.Name {
				infra.Errorf("%s", p.VolumeAdvice)
			}
			v.Cloud = p.Name
		}
	}
	v.readShape(root)
	return v, report.Err()
}

// readShape reads what a volume file and a volume in a task have in common.
func (v *VolumeSpec) readShape(n *yamlfile.Node) {
	v.Labels = n.Get("labels").TextMap()
	settings := n.Get("config")
	switch v.Type {
	case VolumeClaim:
		settings.Fields("namespace", "storage_class_name", "access_mode")
		v.Namespace, v.StorageClass = settings.Get("namespace").Word(), settings.Get("storage_class_name").Word()
		v.AccessMode = AccessMode(settings.Get("access_mode").OneOf(string(ReadWriteOnce), string(ReadWriteOncePod), string(ReadWriteMany),
			string(ReadOnlyMany)))
		if !v.UseExisting {
			v.SizeGB, v.AccessMode = readVolumeSize(n.Require("size")), cmp.Or(v.AccessMode, ReadWriteOnce)
		}
	case VolumeRunPod:
		if entries := settings.Entries(); len(entries) > 0 || len(v.Labels) > 0 {
			cmp.Or(append(entries, n.Get("labels"))...).Errorf("a volume on RunPod cannot honour config or labels; remove this")
		}
		if !v.UseExisting {
			v.SizeGB = readVolumeSize(n.Require("size"))
		}
	case VolumeHostPath:
		settings.Fields("host_path", "cleanup_on_deletion")
		folder := n.Require("config").Require("host_path")
		v.HostPath, v.Cleanup = path.Clean(folder.Word()), settings.Get("cleanup_on_deletion").Bool()
		if folder != nil && (!path.IsAbs(v.HostPath) || v.HostPath == "/") {
			folder.Errorf("expected an absolute path other than /, found %s", folder.Show())
		}
		unused := map[string]bool{"size": n.Get("size") != nil, "labels": len(v.Labels) > 0, "use_existing": v.UseExisting}
		for _, key := range slices.Sorted(maps.Keys(unused)) {
			if unused[key] {
				n.Get(key).Errorf("a host path cannot honour %s; remove it", key)
			}
		}
	}
}

func readVolumeSize(n *yamlfile.Node) int {
	size, ok := parseGB(n.Text())
	if n.Expect(yamlfile.Scalar) && (!ok || size < 1) {
		n.Errorf("expected a size of at least 1Gi, such as 100Gi or 2Ti, found %s", n.Show())
	}
	return int(size)
}
