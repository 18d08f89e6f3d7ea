package task

// Setting names an optional part of a task as the file spells it. Whatever runs
// a task lists the settings it honours, so a new one is refused until it is built.
type Setting string

// Settings of a candidate, which each provider judges.
const (
	SettingZone             Setting = "resources.zone"
	SettingInstanceType     Setting = "resources.instance_type"
	SettingSpot             Setting = "resources.use_spot"
	SettingDiskTier         Setting = "resources.disk_tier"
	SettingNetworkTier      Setting = "resources.network_tier"
	SettingEphemeralStorage Setting = "resources.ephemeral_storage"
	SettingPorts            Setting = "resources.ports"
	SettingContainerImage   Setting = "resources.image_id"
	SettingMachineImage     Setting = "resources.image_id (a machine image)"
	SettingLabels           Setting = "resources.labels"
)

// Settings of a whole task, which mean the same on every provider.
const (
	SettingGitWorkdir  Setting = "workdir.url"
	SettingAutostop    Setting = "resources.autostop"
	SettingHooks       Setting = "config.hooks"
	SettingMaxDuration Setting = "max_duration"
)

// Settings lists the optional settings that the candidate uses.
func (r Resources) Settings() []Setting {
	var used settingList
	used.add(SettingZone, r.Zone != "")
	used.add(SettingInstanceType, r.InstanceType != "")
	used.add(SettingSpot, r.Spot())
	// "best" asks for the best there is, which a place with one kind of disk has.
	used.add(SettingDiskTier, r.DiskTier != "" && r.DiskTier != "best")
	used.add(SettingNetworkTier, r.NetworkTier == "best")
	used.add(SettingEphemeralStorage, r.EphemeralStorageGB > 0)
	used.add(SettingPorts, len(r.Ports) > 0)
	used.add(SettingContainerImage, r.Image.Container != "")
	used.add(SettingMachineImage, len(r.Image.Machine) > 0)
	used.add(SettingLabels, len(r.Labels) > 0)
	return used
}

// Settings lists the optional settings that the task uses outside its candidates.
func (t *Task) Settings() []Setting {
	var used settingList
	used.add(SettingGitWorkdir, t.Workdir.URL != "")
	used.add(SettingAutostop, t.Autostop != nil && !t.Autostop.Off)
	used.add(SettingHooks, len(t.Hooks) > 0)
	used.add(SettingMaxDuration, t.MaxDuration > 0)
	return used
}

type settingList []Setting

func (l *settingList) add(s Setting, inUse bool) {
	if inUse {
		*l = append(*l, s)
	}
}
