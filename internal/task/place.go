package task

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
)

func readInfra(n *yamlfile.Node, providers config.Providers) (cloud, region, zone string) {
	text := strings.Trim(n.Word(), "/")
	if text == "" {
		return "", "", ""
	}
	parts := strings.Split(text, "/")
	cloud = readCloud(n, providers, parts[0])
	syntax := providers.Get(cloud)
	if syntax.RegionHasSlashes {
		parts = strings.SplitN(text, "/", 2)
	}
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	switch form := cmp.Or(syntax.InfraForm, "CLOUD/REGION/ZONE"); {
	case slices.Contains(parts, ""):
		n.Errorf("%s has an empty part; write * for any", n.Show())
	case len(parts) > strings.Count(form, "/")+1:
		n.Errorf("%s has too many parts; write %s", n.Show(), form)
	}
	parts = append(parts, "", "")
	region, zone = unlessWildcard(parts[1]), unlessWildcard(parts[2])
	if region != "" {
		region = syntax.RegionPrefix + region
	}
	return cloud, region, zone
}

func readCloud(n *yamlfile.Node, providers config.Providers, name string) string {
	cloud := unlessWildcard(providers.Canonical(name))
	if cloud != "" && providers.Get(cloud).Name == "" {
		spellings := providers.Names()
		for _, p := range providers {
			if p.Alias != "" {
				spellings = append(spellings, p.Alias)
			}
		}
		n.Errorf("unknown cloud in %s%s", n.Show(), yamlfile.Suggest(cloud, spellings))
	}
	return cloud
}

func unlessWildcard(part string) string {
	if part == "*" {
		return ""
	}
	return part
}

// readImage reads image_id for a candidate whose place is known.
func readImage(n *yamlfile.Node, r Resources, providers config.Providers) Image {
	var image Image
	add := func(value *yamlfile.Node, region string) {
		id := value.Word()
		container, isContainer := strings.CutPrefix(id, "docker:")
		onPods := providers.Get(r.Cloud).ContainersOnly && !strings.HasPrefix(id, "skypilot:")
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
		if !p.RefuseUnsupported || p.Providers.Has(r.Cloud) || p.Providers.Get(r.Cloud).Name == "" {
			return
		} else if !slices.Contains(lacking, r.Cloud) {
			lacking = append(lacking, r.Cloud)
		}
	}
	if len(lacking) == 0 {
		return
	}
	supported := slices.DeleteFunc(p.Providers.Names(), func(name string) bool { return !p.Providers.Has(name) })
	problem := fmt.Errorf("this version of aloft does not support %s, and the task can run nowhere else; "+
		"name one of %s in infra, or with --infra",
		strings.Join(lacking, " or "), strings.Join(supported, ", "))
	if p.Inspect {
		cmp.Or(root.Get("resources"), root).Warnf("%v", problem)
	} else {
		p.placeless = cmp.Or(p.placeless, problem)
	}
}
