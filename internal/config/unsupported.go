package config

import "strings"

// unsupported lists the clouds that SkyPilot has and aloft lacks. Files that name them must still be read.
// A provider of the same name takes the place of an entry.
func unsupported() Providers {
	all := Providers{
		{Name: "oci", Section: Section{"region_configs": MapOf(FreeForm)}},
		{Name: "slurm", AllowsZeroMemory: true, Section: slurmSchema(), TaskKeys: "sbatch_options cpu_partition"},
	}
	for name := range strings.FieldsSeq("mithril paperspace primeintellect scp seeweb shadeform verda vsphere yotta") {
		all = append(all, Provider{Name: name})
	}
	return all
}

func slurmSchema() Section {
	partition := Section{"pricing": PricingSection(), "sbatch_options": MapOf(Matching(`^[^\n]*$`, "a value on one line"))}
	cluster := partition.With(Section{"gpu_partition_map": MapOf(TextList), "cpu_partition": Text})
	return cluster.With(Section{
		"allowed_clusters":  ListOrAll(),
		"provision_timeout": Integer(AnyInteger),
		"cluster_configs":   MapOf(cluster.With(Section{"workdir": Text, "tmpdir": Text, "partition_configs": MapOf(partition)})),
	})
}
