package task

import "slices"

// Setting names an optional part of a task as the file spells it. Whatever runs
// a task lists the settings it honours, so a new one is refused until it is built.
type Setting string

// Settings of a candidate, which each provider honours or refuses.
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

	SettingAcceleratorByMemory Setting = "resources.accelerators (chosen by memory)"
	SettingAcceleratorArgs     Setting = "resources.accelerator_args"
	SettingLocalDisk           Setting = "resources.local_disk"
	SettingDisks               Setting = "resources.volumes"
	SettingPriorityClass       Setting = "resources.priority_class"
)

// Settings of a whole task, which mean the same on every provider.
const (
	SettingGitWorkdir  Setting = "workdir.url"
	SettingAutostop    Setting = "resources.autostop"
	SettingHooks       Setting = "config.hooks"
	SettingMaxDuration Setting = "max_duration"

	SettingBuckets          Setting = "file_mounts (a bucket)"
	SettingVolumes          Setting = "volumes"
	SettingSecretReferences Setting = "managed_secrets (or a secrets:NAME reference)"
	SettingEventCallback    Setting = "event_callback"
	SettingSchedule         Setting = "schedule"
	SettingPreemptible      Setting = "preemptible"
	SettingBurstAfter       Setting = "burst_after"
	SettingDeadline         Setting = "deadline"
	SettingBudget           Setting = "budget"

	SettingArtifacts  Setting = "artifacts"
	SettingKeepFailed Setting = "keep_failed"
	SettingNotify     Setting = "notify"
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
	used.add(SettingAcceleratorByMemory, r.AcceleratorByMemory != DeviceQuery{})
	used.add(SettingAcceleratorArgs, r.AcceleratorArgs != AcceleratorArgs{})
	used.add(SettingLocalDisk, r.LocalDisk != LocalDisk{})
	used.add(SettingDisks, len(r.Disks) > 0)
	used.add(SettingPriorityClass, r.PriorityClass != "")
	return used
}

// Settings lists the optional settings that the task uses outside its candidates.
func (t *Task) Settings() []Setting {
	var used settingList
	used.add(SettingGitWorkdir, t.Workdir.URL != "")
	used.add(SettingAutostop, t.Autostop != nil && !t.Autostop.Off)
	used.add(SettingHooks, len(t.Hooks) > 0)
	used.add(SettingMaxDuration, t.MaxDuration > 0)
	used.add(SettingBuckets, slices.ContainsFunc(t.FileMounts, func(m FileMount) bool { return m.Bucket != nil }))
	used.add(SettingVolumes, len(t.Volumes) > 0)
	used.add(SettingSecretReferences, len(t.SecretReferences) > 0)
	used.add(SettingEventCallback, t.EventCallback != "")
	used.add(SettingSchedule, t.Schedule != nil)
	used.add(SettingPreemptible, t.Preemptible)
	used.add(SettingBurstAfter, t.BurstAfter != nil)
	used.add(SettingDeadline, t.Deadline != nil)
	used.add(SettingBudget, t.Budget > 0)
	used.add(SettingArtifacts, len(t.Artifacts) > 0)
	used.add(SettingKeepFailed, t.KeepFailed > 0)
	used.add(SettingNotify, len(t.Notify) > 0)
	return used
}

// NotForClusters lists the parts of the task that mean nothing to launch and
// exec. Those go on without them, and say so.
func (t *Task) NotForClusters() []Setting {
	var used settingList
	used.add("service", t.Service != nil)
	used.add("pool", t.Pool != nil)
	used.add("resources.job_recovery", t.JobRecovery != nil)
	used.add("api_server_access", t.APIServerAccess != nil && *t.APIServerAccess)
	used.add("inputs", t.Inputs != nil)
	used.add("outputs", t.Outputs != nil)
	return used
}

type settingList []Setting

func (l *settingList) add(s Setting, inUse bool) {
	if inUse {
		*l = append(*l, s)
	}
}
