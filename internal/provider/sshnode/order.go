package sshnode

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/google/shlex"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// Order describes a cluster's nodes to their hosts, but for each one's Index, Instance and Tags.
func Order(spec provider.Spec, settings *config.Config) (order wire.NodeOrder, err error) {
	order = wire.NodeOrder{
		Name: spec.Ref.CloudName, Launch: spec.Ref.Launch, Holder: fmt.Sprintf("%s (%s)", spec.Ref.Name, spec.Ref.OwnerName),
		GPUType: spec.Offer.Accelerator.Name, GPUCount: int(spec.Offer.Accelerator.Count),
		FUSE: spec.Request.FUSE,
	}
	for _, mount := range spec.Request.Mounts {
		if mount.IsFile {
			mount.Path = path.Dir(mount.Path)
		}
		order.Folders = append(order.Folders, mount.Path)
	}
	if order.Image, order.Login = Image(spec); order.Image == "" {
		return order, nil
	}
	order.RunOptions, err = RunOptions(settings)
	return order, err
}

// Image returns the full name of a cluster's container image, if it has one, and what opens the image's registry.
func Image(spec provider.Spec) (string, *wire.RegistryAuth) {
	image, login := spec.Request.Resources.Image.Container, spec.Login
	if image == "" || login == nil {
		return image, nil
	}
	server := strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(login.Server, "https://"), "http://"), "/")
	if server != "" && !strings.Contains(server, "docker.io") && !namesRegistry(image) {
		image = server + "/" + image
	}
	if !login.HasPassword() {
		return image, nil
	}
	return image, &wire.RegistryAuth{Server: server, Username: login.Username, Password: string(login.Password)}
}

func namesRegistry(image string) bool {
	first, _, more := strings.Cut(image, "/")
	return more && (strings.ContainsAny(first, ".:") || first == "localhost")
}

// RunOptions splits docker.run_options into words, as a shell would, and refuses those that would break a node.
func RunOptions(settings *config.Config) ([]string, error) {
	words, err := shlex.Split(strings.Join(settings.Docker.RunOptions, " "))
	if err != nil {
		return nil, fmt.Errorf("docker.run_options has a quote that is not closed: %w", err)
	}
	for i, word := range words {
		flag, value, attached := strings.Cut(word, "=")
		if !attached && i+1 < len(words) {
			value = words[i+1]
		}
		var why string
		switch {
		case flag == "--gpus":
			why = "a node gets the GPUs that it has claimed, so ask for them with accelerators"
		case (flag == "--network" || flag == "--net") && value != "host":
			why = "nodes reach each other on their hosts' network"
		case flag == "--read-only":
			why = "the agent keeps its files in the container"
		case slices.Contains([]string{"--name", "--rm", "--restart", "--entrypoint", "--detach", "-d"}, flag):
			why = "aloft names, starts and removes the container itself"
		case strings.Contains(word, "$(") || strings.Contains(word, "`"):
			why = "no shell runs these options, so write the value out"
		default:
			continue
		}
		return nil, fmt.Errorf("cannot honour %s in docker.run_options: %s", flag, why)
	}
	return withoutHostNetwork(words), nil
}

// withoutHostNetwork drops an option that is always given, and that docker refuses to be given twice.
func withoutHostNetwork(words []string) []string {
	var kept []string
	for i := 0; i < len(words); i++ {
		switch words[i] {
		case "--network", "--net":
			i++
		case "--network=host", "--net=host":
		default:
			kept = append(kept, words[i])
		}
	}
	return kept
}

// Node describes a hosted node to the core. The ID is the provider's name for its host.
func Node(id string, hosted wire.HostedNode) provider.Node {
	node := provider.Node{
		Index: hosted.Index, ID: id, Instance: hosted.Instance, IP: hosted.IP, Devices: slices.Clone(hosted.GPUs), Problem: hosted.Problem,
	}
	if hosted.Image != "" { // a container sees only its own GPUs, and counts them from 0
		for i := range node.Devices {
			node.Devices[i] = strconv.Itoa(i)
		}
	}
	return node
}
