package manifest

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// Container is the container that jobs run in, under the name that users' pod_config has for it.
	Container = "ray-node"
	// AgentDir is the agent's folder in that container.
	AgentDir    = "/.aloft"
	agentVolume = "aloft"

	defaultGrace = 30 * time.Second
	maxGrace     = 10 * time.Minute
)

// stub is a pod's first process. It waits for the agent to arrive, and then becomes its init.
const stub = `become() { [ -z "$nap" ] || kill "$nap"; exec /.aloft/aloft-agent init /.aloft; }
nap=
trap become USR1
trap 'exit 143' TERM
if [ -e /.aloft/identity.json ]; then become; fi
sleep %d & nap=$!
echo $$ >/.aloft/stub.pid || exit
wait "$nap" && echo "aloft did not finish launching this pod, so it has given up" >&2
exit 1
`

// Pod builds the pod of one node. Later layers win: aloft's, pod_config, custom_metadata.
func (c *Cluster) Pod(index int) (*corev1.Pod, error) {
	base := c.basePod()
	c.addAccelerators(&base, index)
	c.addQueue(&base)
	c.addPriority(&base)
	c.addFabric(&base)
	c.addDocker(&base, c.addVolumes(&base))
	c.addCredentials(&base)
	c.addController(&base)

	pod, err := c.configure(base)
	if err != nil {
		return nil, err
	}
	c.claim(&pod.ObjectMeta, PodName(c.Ref, index))
	pod.Labels[LabelIndex], pod.Labels["component"], pod.Labels["ray-node-type"] = strconv.Itoa(index), pod.Name, "worker"
	pod.Labels["skypilot-head-node"] = "0"
	if index == 0 {
		pod.Labels["ray-node-type"], pod.Labels["skypilot-head-node"] = "head", "1"
	}
	daemonsToSidecars(&pod)
	optOutOfMesh(&pod)
	c.requestStorage(&pod)
	c.addAffinity(&pod, index)
	c.setImagePolicy(&pod)
	setNumericUser(&pod)
	c.addMounts(&pod)
	return &pod, nil
}

// configure lays pod_config and custom_metadata over a pod.
func (c *Cluster) configure(base corev1.Pod) (corev1.Pod, error) {
	pod, err := overlay(base, "pod_config", c.Settings.PodConfig)
	if err != nil {
		return pod, err
	}
	if class := pod.Spec.RuntimeClassName; class != nil && *class == "" {
		pod.Spec.RuntimeClassName = nil
	}
	pod.ObjectMeta, err = overlay(pod.ObjectMeta, "custom_metadata", c.Settings.CustomMetadata)
	return pod, err
}

func (c *Cluster) basePod() corev1.Pod {
	requests := fleet.ResourcesOf(fleet.Size{CPUs: c.Offer.CPUs, MemoryGB: c.Offer.MemoryGB})
	if gb := c.Request.Resources.EphemeralStorageGB; gb > 0 {
		requests[corev1.ResourceEphemeralStorage] = *resource.NewQuantity(int64(gb)<<30, resource.BinarySI)
	}
	limits := corev1.ResourceList{}
	if factor := c.Settings.LimitFactor; factor > 0 {
		limits = fleet.ResourcesOf(fleet.Size{CPUs: c.Offer.CPUs * factor, MemoryGB: c.Offer.MemoryGB * factor})
		if storage, ok := requests[corev1.ResourceEphemeralStorage]; ok {
			limits[corev1.ResourceEphemeralStorage] = *resource.NewQuantity(int64(float64(storage.Value())*factor), resource.BinarySI)
		}
	}
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      with(c.Request.Resources.Labels, nil),
			Annotations: map[string]string{AnnotationNodes: strconv.Itoa(c.Request.NumNodes), "kubectl.kubernetes.io/default-container": Container},
		},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(c.grace().Seconds())),
			ServiceAccountName: c.Account, AutomountServiceAccountToken: new(c.Account != ""),
			Containers: []corev1.Container{{
				Name: Container, Image: c.image(), Command: script(fmt.Sprintf(stub, c.AgentWait)),
				Resources:                corev1.ResourceRequirements{Requests: requests, Limits: limits},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}
	setEnv(&pod, map[string]string{
		"SKYPILOT_POD_CPU_CORE_LIMIT":      strconv.Itoa(int(math.Ceil(c.Offer.CPUs))),
		"SKYPILOT_POD_MEMORY_BYTES_LIMIT":  strconv.FormatInt(requests.Memory().Value(), 10),
		"SKYPILOT_POD_MEMORY_GB_LIMIT":     task.FormatNumber(c.Offer.MemoryGB),
		"SKYPILOT_IN_CLUSTER_CONTEXT_NAME": c.Ref.Region,
	})
	if !c.IsDurable() { // autoscalers would evict the pod, with its jobs and files, to pack their nodes tighter
		pod.Annotations["karpenter.sh/do-not-disrupt"] = "true"
		if !c.Offer.Spot { // GKE Autopilot does not allow it there
			pod.Annotations[AnnotationSafeToEvict] = "false"
		}
	}
	mount(&pod, agentVolume, AgentDir, emptyDir())
	mount(&pod, "aloft-nscd", "/var/run/nscd", emptyDir()) // the agent answers there for a user whom /etc/passwd does not list
	mount(&pod, "dshm", "/dev/shm", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}})
	return pod
}

// grace is the time that a pod gets to end, which preemption hooks extend.
func (c *Cluster) grace() time.Duration {
	var hooks time.Duration
	for _, hook := range c.Request.Hooks {
		if slices.Contains(hook.Events, string(wire.HookPreemption)) {
			hooks += hook.Timeout
		}
	}
	return min(max(hooks, defaultGrace), maxGrace)
}

func (c *Cluster) addAccelerators(pod *corev1.Pod, index int) {
	devices := c.Offer.Accelerator
	if devices.Count == 0 {
		// NVIDIA's images would otherwise see every GPU of the node.
		setEnv(pod, map[string]string{"NVIDIA_VISIBLE_DEVICES": "none"})
		return
	}
	if fleet.IsClaimed(c.Placement.Resource) {
		c.claimGPUs(pod)
	} else {
		request(pod, c.Placement.Resource, int(devices.Count))
	}
	pod.Labels[labelBinpack], pod.Annotations[AnnotationAccelerator] = "gpu", devices.String()
	for _, key := range fleet.TaintKeys(c.Placement.Resource) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
			Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule,
		})
	}
	if class := c.Placement.RuntimeClass; class != "" {
		pod.Spec.RuntimeClassName = &class
	}
	if topology := c.Placement.Topology; topology != "" {
		// GKE checks the count against these two, and only as selectors.
		selectNodes(pod, fleet.LabelGKETPU, devices.Name)
		selectNodes(pod, fleet.LabelTopology, topology)
	}
	if c.Offer.Hosts > 1 {
		hosts := make([]string, c.Offer.Hosts)
		for i := range hosts {
			hosts[i] = c.DNSName(i)
		}
		setEnv(pod, map[string]string{"TPU_WORKER_ID": strconv.Itoa(index), "TPU_WORKER_HOSTNAMES": strings.Join(hosts, ",")})
	}
}

// addQueue makes the pods one group to Kueue, and asks for GKE's flex start.
func (c *Cluster) addQueue(pod *corev1.Pod) {
	const prefix = "kueue.x-k8s.io/"
	queue, dws := c.Settings.Queue, c.Settings.DWS
	if queue == "" {
		if dws.Enabled {
			selectNodes(pod, "cloud.google.com/gke-flex-start", "true")
		}
		return
	}
	pod.Labels[LabelQueue] = queue
	if c.IsDurable() { // a group ends with its pod, which would then never be replaced
		return
	}
	pod.Labels[prefix+"pod-group-name"] = c.Ref.CloudName
	pod.Annotations[prefix+"pod-group-total-count"], pod.Annotations[prefix+"retriable-in-group"] = strconv.Itoa(c.Request.NumNodes), "false"
	if dws.MaxRunMinutes > 0 {
		pod.Annotations["provreq."+prefix+"maxRunDurationSeconds"] = strconv.Itoa(60 * dws.MaxRunMinutes)
	}
}

// LabelQueue names the Kueue queue of a pod.
const LabelQueue = "kueue.x-k8s.io/queue-name"

// script is the command that runs a script with arguments. Kubernetes expands
// $(NAME) and $$ in a command, so each $ is doubled.
func script(text string, args ...string) []string {
	command := append([]string{"sh", "-c", text, "aloft"}, args...)
	for i := range command {
		command[i] = strings.ReplaceAll(command[i], "$", "$$")
	}
	return command
}

func mainContainer(pod *corev1.Pod) *corev1.Container { return &pod.Spec.Containers[0] }

func setEnv(pod *corev1.Pod, vars map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		mainContainer(pod).Env = append(mainContainer(pod).Env, corev1.EnvVar{Name: name, Value: vars[name]})
	}
}

// request asks for devices, which Kubernetes wants as both request and limit.
func request(pod *corev1.Pod, name corev1.ResourceName, count int) {
	amount := *resource.NewQuantity(int64(count), resource.DecimalSI)
	mainContainer(pod).Resources.Requests[name], mainContainer(pod).Resources.Limits[name] = amount, amount
}

func selectNodes(pod *corev1.Pod, key, value string) {
	pod.Spec.NodeSelector = with(pod.Spec.NodeSelector, map[string]string{key: value})
}

// volume adds a volume to a pod, and returns its mount at a path.
func volume(pod *corev1.Pod, name, path string, source corev1.VolumeSource) corev1.VolumeMount {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	return corev1.VolumeMount{Name: name, MountPath: path}
}

// mount adds a volume to the main container.
func mount(pod *corev1.Pod, name, path string, source corev1.VolumeSource) corev1.VolumeMount {
	mounted := volume(pod, name, path, source)
	mainContainer(pod).VolumeMounts = append(mainContainer(pod).VolumeMounts, mounted)
	return mounted
}

func emptyDir() corev1.VolumeSource {
	return corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
}

func hostPath(path string) corev1.VolumeSource {
	return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}
}
