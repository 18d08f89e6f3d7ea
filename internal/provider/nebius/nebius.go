// Package nebius rents machines from Nebius AI Cloud, through the REST gateway of its gRPC API.
package nebius

import (
	"cmp"
	"fmt"
	"path"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

const name = "nebius"

type cloud struct {
	vars     environ.Vars
	settings settings
	login    *login
	// api is put off until it is needed, as its address may be in a file.
	api func() *rest.Client

	tenancy    vm.Answers[tenancy]
	advice     vm.Answers[[]advice]
	spotPrices vm.Answers[[]spotPrice]
}

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	region := config.Section{
		"project_id": config.Text, "subnet_id": config.Text, "fabric": config.Text,
		"filesystems": config.ListOf(config.Requiring("filesystem_id", config.Section{
			"filesystem_id": config.Matching(`^[a-z0-9-]+$`, "an ID such as computefilesystem-e00abc"),
			"mount_path":    config.Matching(`^/[\w./-]+$`, "an absolute path of letters, digits and . _ -"),
			"attach_mode":   config.OneOf("READ_WRITE READ_ONLY"),
		})),
	}
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true, Read: readSettings,
		Section: config.CloudSection().With(config.Section{
			"tenant_id": config.Text, "domain": config.Text, "use_static_ip_address": config.Bool,
			"security_group_name": config.NameOrPatterns(), "region_configs": config.MapOf(region),
		}),
		Workspace:   config.Section{"tenant_id": config.Text, "credentials_file_path": config.Text, "domain": config.Text},
		AccountKey:  "credentials_file_path",
		AccountVars: func(file string) environ.Vars { return environ.Vars{keyFileVar: file} },
	}}
}

// settings is what only Nebius has in its section.
type settings struct {
	tenant, domain string
	staticIP       bool
	securityGroup  config.ByCluster
	regions        map[string]regionSettings
}

type regionSettings struct {
	project, subnet, fabric string
	filesystems             []filesystem
}

type filesystem struct {
	id, path string
	readOnly bool
}

func readSettings(s config.SectionValues) config.Settings {
	return settings{
		tenant: s.Top("tenant_id").Word(), domain: s.Top("domain").Word(), staticIP: s.Top("use_static_ip_address").Bool(),
		securityGroup: config.ReadByCluster(s.Top("security_group_name")),
		regions: config.MergeMaps(s.At("region_configs"), func(n *yamlfile.Node) regionSettings {
			return readRegion(s.At("region_configs", n.Name()))
		}),
	}
}

func readRegion(values config.Values) regionSettings {
	r := regionSettings{project: values.Top("project_id").Word(), subnet: values.Top("subnet_id").Word(), fabric: values.Top("fabric").Word()}
	for i, item := range values.Top("filesystems").Items() {
		r.filesystems = append(r.filesystems, filesystem{
			id: item.Get("filesystem_id").Word(), readOnly: strings.EqualFold(item.Get("attach_mode").Word(), "READ_ONLY"),
			path: path.Clean(cmp.Or(item.Get("mount_path").Word(), fmt.Sprint("/mnt/filesystem-skypilot-", i+1))),
		})
	}
	return r
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	client := sync.OnceValue(env.HTTPClient)
	c := &cloud{vars: env.Vars, settings: config.SettingsOf[settings](env.Config, name), login: newLogin(env.Vars, client)}
	c.api = sync.OnceValue(func() *rest.Client {
		domain := cmp.Or(c.settings.domain, readWord(env.Vars, "~/.nebius/NEBIUS_DOMAIN.txt"), "api.nebius.cloud")
		return &rest.Client{
			HTTP: client, Base: cmp.Or(env.Vars["ALOFT_NEBIUS_URL"], "https://"+domain), Credential: c.login.credential,
			ScopeOf: scopeOf, Amend: amend, Patience: vm.Patience,
			Advice: "a token lasts 12 hours, and its account needs the role editor on the project",
		}
	})
	return vm.New(env, c)
}

func (c *cloud) Facts() vm.Facts {
	namesFabric := false
	for _, region := range c.settings.regions {
		namesFabric = namesFabric || region.fabric != ""
	}
	return vm.Facts{
		Name: name, Title: "Nebius", Setup: tokens().Advice, User: "ubuntu", LocatorVars: []string{keyFileVar}, Catalog: c.rules(),
		Honours: []task.Setting{
			task.SettingSpot, task.SettingPorts, task.SettingDiskTier, task.SettingNetworkTier, task.SettingMachineImage, task.SettingLabels,
		},
		ConfigKeys: []string{
			"tenant_id", "domain", "use_static_ip_address", "security_group_name", "region_configs", "labels", "remote_identity",
		},
		Switches: map[string]bool{"use_static_ip_address": c.settings.staticIP}, FastNetwork: namesFabric,
		Idempotent: true, ListsEverywhere: true, ListsLabels: true, SharesByRegion: true,
	}
}

func (c *cloud) rules() catalog.Rules {
	return catalog.Rules{
		Cloud: name, General: catalog.Families("cpu-"), Default: catalog.WithoutAccelerator(catalog.Size{CPUs: 8, MemoryPerCPU: 4}),
		CurrentPrice: c.currentPrice,
		Correct: func(t *catalog.Type) bool {
			if strings.HasPrefix(t.InstanceType, "gpu-gb") { // Grace Blackwell
				t.Arch = "arm64"
			}
			return true
		},
	}
}
