package slurm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
)

// Settings is the slurm section of the config.
type Settings struct {
	// AllowedClusters is nil for all.
	AllowedClusters []string
	// ProvisionTimeout is in seconds; negative waits forever.
	ProvisionTimeout *int
	// General is for a cluster that has no entry under cluster_configs.
	General  ClusterSettings
	Clusters map[string]ClusterSettings
}

// ClusterSettings is all that applies to one cluster.
type ClusterSettings struct {
	// Workdir and Tmpdir may name variables of the cluster's hosts.
	Workdir, Tmpdir  string
	ContainerRuntime string
	CPUPartition     string
	// GPUPartitions maps the name of a GPU to the partitions whose untyped GPUs are of that model.
	GPUPartitions map[string][]string
	// SubmitAsUser and Usernames are for a team's server.
	SubmitAsUser *bool
	Usernames    map[string]string
	// General is for a partition that has no entry under partition_configs.
	General    PartitionSettings
	Partitions map[string]PartitionSettings
}

// PartitionSettings is all that applies to one partition.
type PartitionSettings struct {
	// Options maps the long names of sbatch's options to their values. A bare flag has an empty value.
	Options map[string]string
	Pricing config.Pricing
	// Notice is time_limit_notice, in seconds.
	Notice int
}

// longestNotice is how long the agent lets a job take to save its work, in seconds.
const longestNotice = 600

func schema() config.Section {
	partition := config.Section{
		"pricing":           config.PricingSection(),
		"sbatch_options":    config.MapOf(config.Matching(`^[^\n]*$`, "a value on one line")),
		"time_limit_notice": config.Setting(func(n *yamlfile.Node) { n.Int(1, longestNotice) }),
	}
	cluster := partition.With(config.Section{
		"gpu_partition_map": config.MapOf(config.TextList), "cpu_partition": config.Text,
		"container_runtime": config.OneOf("pyxis apptainer singularity podman"),
		"submit_as_user":    config.Bool, "username_map": config.TextMap,
	})
	return cluster.With(config.Section{
		"allowed_clusters":  config.ListOrAll(),
		"provision_timeout": config.Integer(config.AnyInteger),
		"cluster_configs": config.MapOf(cluster.With(config.Section{
			"workdir": config.Text, "tmpdir": config.Text, "partition_configs": config.MapOf(partition),
		})),
	})
}

func readSettings(section config.SectionValues) config.Settings {
	s := Settings{ProvisionTimeout: config.ProvisionTimeout(section.Values), General: readCluster(section, nil)}
	if allowed := section.Top("allowed_clusters"); allowed.Is(yamlfile.List) {
		s.AllowedClusters = append([]string{}, allowed.Texts()...)
	}
	s.Clusters = config.MergeMaps(section.At("cluster_configs"), func(cluster *yamlfile.Node) ClusterSettings {
		return readCluster(section, []string{"cluster_configs", cluster.Name()})
	})
	return s
}

func readCluster(section config.SectionValues, path []string) ClusterSettings {
	values := section.Within(path...)
	return ClusterSettings{
		Workdir: values.Top("workdir").Word(), Tmpdir: values.Top("tmpdir").Word(),
		ContainerRuntime: strings.ToLower(values.Top("container_runtime").Word()), CPUPartition: values.Top("cpu_partition").Word(),
		GPUPartitions: config.MergeMaps(values.At("gpu_partition_map"), (*yamlfile.Node).Texts),
		SubmitAsUser:  values.Top("submit_as_user").OptionalBool(), Usernames: config.MergeMaps(values.At("username_map"), (*yamlfile.Node).Word),
		General: readPartition(values),
		Partitions: config.MergeMaps(values.At("partition_configs"), func(partition *yamlfile.Node) PartitionSettings {
			return readPartition(section.Within(append(slices.Clip(path), "partition_configs", partition.Name())...))
		}),
	}
}

func readPartition(values config.Values) PartitionSettings {
	s := PartitionSettings{
		Options: map[string]string{}, Pricing: config.ReadPricing(values), Notice: values.Top("time_limit_notice").Int(1, longestNotice),
	}
	for _, source := range values.At("sbatch_options") {
		for _, option := range source.Entries() {
			name := strings.ReplaceAll(option.Name(), "_", "-")
			switch on, isBool := option.AsBool(); {
			case on:
				s.Options[name] = ""
			case isBool || option.Word() == "": // this takes back what a less specific level has set
				delete(s.Options, name)
			default:
				s.Options[name] = option.Word()
			}
		}
	}
	return s
}

// For returns the settings in force on a cluster.
func (s Settings) For(cluster string) ClusterSettings {
	settings, ok := s.Clusters[cluster]
	if !ok {
		settings = s.General
	}
	settings.Workdir, settings.Tmpdir = cmp.Or(settings.Workdir, "~"), cmp.Or(settings.Tmpdir, "/tmp")
	return settings
}

// For returns the settings in force in a partition.
func (s ClusterSettings) For(partition string) PartitionSettings {
	if settings, ok := s.Partitions[partition]; ok {
		return settings
	}
	return s.General
}

func (p *Provider) settings() Settings { return config.SettingsOf[Settings](p.env.Config, name) }
