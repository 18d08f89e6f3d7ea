package aws

import (
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
)

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true, Section: schema(), Read: readSettings, MemberKeys: "labels",
		Workspace:  schema().Only("capabilities remote_identity").With(config.Section{"profile": config.Text}),
		AccountKey: "profile",
		AccountVars: func(profile string) environ.Vars {
			// Keys in the environment would beat the profile.
			return environ.Vars{"AWS_PROFILE": profile, "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_SESSION_TOKEN": ""}
		},
	}}
}

func schema() config.Section {
	return config.CloudSection().With(config.Section{
		"vpc_names": config.TextList, "vpc_name": config.TextList, "subnet_names": config.TextList,
		"security_group_name": config.NameOrPatterns(),
		"use_ssm":             config.Bool, "disk_encrypted": config.Bool, "ssh_user": config.Text,
		"post_provision_runcmd":   config.ListOf(config.TextList),
		"prioritize_reservations": config.Bool, "specific_reservations": config.TextList,
	})
}

// settings is what only AWS has in its section.
type settings struct {
	securityGroup         config.ByCluster
	sshUser               string
	diskEncrypted, useSSM bool
	// reservations are the ids in specific_reservations.
	reservations           []string
	prioritizeReservations bool
}

func readSettings(s config.SectionValues) config.Settings {
	return settings{
		securityGroup: config.ReadByCluster(s.Top("security_group_name")), sshUser: s.Top("ssh_user").Word(),
		diskEncrypted: s.Top("disk_encrypted").Bool(), useSSM: s.Top("use_ssm").Bool(),
		reservations: config.NonEmpty(s.Top("specific_reservations")), prioritizeReservations: s.Top("prioritize_reservations").Bool(),
	}
}

func (c *cloud) settings() settings { return config.SettingsOf[settings](c.env.Config, name) }
