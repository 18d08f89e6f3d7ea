package cli

import (
	"cmp"
	"maps"
	"slices"

	"github.com/aloft-run/aloft/internal/task"
)

// validatedFile is the output of validate -o json.
type validatedFile struct {
	Name  string          `json:"name,omitempty"`
	Group *task.Group     `json:"group,omitempty"`
	Tasks []validatedTask `json:"tasks"`
}

// validatedTask is a task, with some fields in the form that a task file gives them.
type validatedTask struct {
	*task.Task
	// Workdir is a path or a task.Workdir, and each of FileMounts a path or a task.Bucket.
	Workdir    any                  `json:"workdir,omitempty"`
	FileMounts map[string]any       `json:"file_mounts,omitempty"`
	Secrets    []string             `json:"secrets,omitempty"`
	Resources  []validatedCandidate `json:"resources"`
	// Config holds only the names of keys, as a pod_config may carry credentials.
	Config []string `json:"config,omitempty"`
}

type validatedCandidate struct {
	task.Resources
	CPUs         string             `json:"cpus,omitempty"`
	Memory       string             `json:"memory,omitempty"`
	Accelerator  struct{}           `json:"accelerator,omitzero"`
	Accelerators map[string]float64 `json:"accelerators,omitempty"`
	DiskGB       int                `json:"disk_size"`
	Ports        []string           `json:"ports,omitempty"`
	// Image is one image, or a map from a region, or "docker", to an image.
	Image any `json:"image_id,omitempty"`
}

func fileJSON(file *task.File) validatedFile {
	out := validatedFile{Name: file.Name, Group: file.Group}
	for _, document := range file.Tasks {
		t := validatedTask{
			Task: document.Task, FileMounts: map[string]any{},
			Secrets: slices.Sorted(maps.Keys(document.Secrets)), Config: document.Config.Keys,
		}
		if workdir := document.Workdir; workdir.URL != "" {
			t.Workdir = workdir
		} else if workdir.Path != "" {
			t.Workdir = workdir.Path
		}
		for _, mount := range document.FileMounts {
			t.FileMounts[mount.Destination] = mount.Source
			if mount.Bucket != nil {
				t.FileMounts[mount.Destination] = mount.Bucket
			}
		}
		for _, r := range document.Resources {
			t.Resources = append(t.Resources, candidateJSON(r))
		}
		out.Tasks = append(out.Tasks, t)
	}
	return out
}

func candidateJSON(r task.Resources) validatedCandidate {
	c := validatedCandidate{
		Resources: r, DiskGB: cmp.Or(r.DiskGB, task.DefaultDiskGB),
		Ports: describeEach(r.Ports, task.PortRange.String), Image: imageJSON(r),
	}
	if r.CPUs.Value > 0 {
		c.CPUs = r.CPUs.String()
	}
	if r.MemoryGB.Value > 0 {
		c.Memory = r.MemoryGB.String()
	}
	if r.Accelerator.Count > 0 {
		c.Accelerators = map[string]float64{r.Accelerator.Name: r.Accelerator.Count}
	}
	return c
}

func imageJSON(r task.Resources) any {
	container, machine := r.Image.Container, r.Image.Machine
	switch only := cmp.Or(machine[""], machine[r.Region]); {
	case container == "" && len(machine) == 0:
		return nil
	case len(machine) == 0:
		return "docker:" + container
	case container == "" && only != "":
		return only
	}
	images := maps.Clone(machine)
	if container != "" {
		images["docker"] = container
	}
	return images
}
