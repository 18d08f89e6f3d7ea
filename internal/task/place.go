package task

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
)

func readInfra(n *yamlfile.Node) (cloud, region, zone string) {
	text := strings.Trim(n.Word(), "/")
	if text == "" {
		return "", "", ""
	}
	parts := strings.Split(text, "/")
	cloud = readCloud(n, parts[0])
	if cloud == "kubernetes" {
		// The name of a context may have slashes.
		parts = strings.SplitN(text, "/", 2)
	}
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	switch {
	case slices.Contains(parts, ""):
		n.Errorf("%s has an empty part; write * for any", n.Show())
	case cloud == "ssh" && len(parts) > 2:
		n.Errorf("%s has too many parts; write ssh/POOL", n.Show())
	case len(parts) > 3:
		n.Errorf("%s has too many parts; write CLOUD/REGION/ZONE", n.Show())
	}
	parts = append(parts, "", "")
	region, zone = unlessWildcard(parts[1]), unlessWildcard(parts[2])
	if cloud == "ssh" && region != "" {
		region = "ssh-" + region
	}
	return cloud, region, zone
}

func readCloud(n *yamlfile.Node, name string) string {
	cloud := unlessWildcard(config.CloudName(name))
	if cloud != "" && !slices.Contains(config.Clouds(), cloud) {
		n.Errorf("unknown cloud in %s%s", n.Show(), yamlfile.Suggest(cloud, append(config.Clouds(), "k8s")))
	}
	return cloud
}

func unlessWildcard(part string) string {
	if part == "*" {
		return ""
	}
	return part
}

// readImage reads image_id for a candidate whose place is settled.
func readImage(n *yamlfile.Node, r Resources) Image {
	var image Image
	add := func(value *yamlfile.Node, region string) {
		id := value.Word()
		container, isContainer := strings.CutPrefix(id, "docker:")
		onPods := r.Cloud == "kubernetes" && !strings.HasPrefix(id, "skypilot:")
		switch {
		case container == "" || strings.ContainsAny(strings.TrimSpace(container), " \t\n"):
			value.Errorf("expected the name of an image, such as docker:ubuntu:24.04")
		case isContainer || onPods || region == "docker":
			if container = strings.TrimSpace(container); image.Container != "" && image.Container != container {
				value.Errorf("a candidate runs one container image; use any_of to give each region its own")
			}
			image.Container = container
		case r.Cloud == "":
			value.Errorf("%s would be a machine image, which needs infra to name its cloud; for a container, put docker: in front", value.Show())
		default:
			if image.Machine == nil {
				image.Machine = map[string]string{}
			}
			image.Machine[region] = id
		}
	}
	if !n.Is(yamlfile.Map) {
		if n.Expect(yamlfile.Scalar) {
			add(n, "")
		}
		return image
	}
	regional := false
	for _, entry := range n.Children {
		region := entry.Name()
		regional = regional || region != "docker"
		if r.Region == "" || region == r.Region || region == "docker" {
			add(entry, region)
		}
	}
	if regional && r.Region != "" && n.Get(r.Region) == nil {
		n.Errorf("there is no image for the region %s; add one, or choose a region that has one", r.Region)
	}
	return image
}

// checkClouds finds a task that no candidate can place, as each names infrastructure that this program lacks.
func (p *parser) checkClouds(root *yamlfile.Node, t *Task) {
	var lacking []string
	for _, r := range t.Resources {
		if p.Clouds == nil || slices.Contains(p.Clouds, r.Cloud) || !slices.Contains(config.Clouds(), r.Cloud) {
			return
		} else if !slices.Contains(lacking, r.Cloud) {
			lacking = append(lacking, r.Cloud)
		}
	}
	if len(lacking) == 0 {
		return
	}
	problem := fmt.Errorf("this version of aloft does not support %s, and the task can run nowhere else; "+
		"name one of %s in infra, or with --infra",
		strings.Join(lacking, " or "), strings.Join(slices.Sorted(slices.Values(p.Clouds)), ", "))
	if p.Inspect {
		cmp.Or(root.Get("resources"), root).Warnf("%v", problem)
	} else {
		p.placeless = cmp.Or(p.placeless, problem)
	}
}
