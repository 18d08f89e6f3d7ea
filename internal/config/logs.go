package config

import (
	"cmp"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// Logs is the logs section: the keys of the store that is chosen.
type Logs struct {
	// Store is aws, gcp or otlp. It is empty if logs stay on the nodes.
	Store           string            `json:"store,omitempty"`
	Endpoint        string            `json:"endpoint,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	CredentialsFile string            `json:"credentials_file,omitempty"`

	Region       string `json:"region,omitempty"`
	Group        string `json:"group,omitempty"`
	StreamPrefix string `json:"stream_prefix,omitempty"`
	CreateGroup  bool   `json:"create_group,omitempty"`

	Project string            `json:"project,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
}

func (s stack) logs() Logs {
	store := strings.ToLower(s.all().Top("logs", "store").Word())
	own := s.all().At("logs", store)
	l := Logs{
		Store: store, Endpoint: own.Top("endpoint").Word(), CredentialsFile: own.Top("credentials_file").Word(),
		Labels:  MergeMaps(append(own.At("additional_labels"), own.At("additional_tags")...), (*yamlfile.Node).Text),
		Project: own.Top("project_id").Word(), Headers: MergeMaps(own.At("headers"), (*yamlfile.Node).Word),
	}
	if store == "aws" {
		l.Region, l.CreateGroup = own.Top("region").Word(), own.Top("auto_create_group") == nil || own.Top("auto_create_group").Bool()
		l.Group = cmp.Or(own.Top("log_group_name").Word(), "skypilot-logs")
		l.StreamPrefix = cmp.Or(own.Top("log_stream_prefix").Word(), "skypilot-")
	}
	return l
}
