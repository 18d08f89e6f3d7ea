package config

import "strings"

// unsupported lists the clouds that SkyPilot has and aloft lacks. Files that name them must still be read.
// A provider of the same name takes the place of an entry.
func unsupported() Providers {
	all := Providers{{Name: "oci", Section: Section{"region_configs": MapOf(FreeForm)}}}
	for name := range strings.FieldsSeq("mithril paperspace primeintellect scp seeweb shadeform verda vsphere yotta") {
		all = append(all, Provider{Name: name})
	}
	return all
}
