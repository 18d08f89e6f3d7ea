package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/task"
)

// Check refuses the settings from which no working cluster can be built.
func Check(settings kubesettings.Context, req provider.Request) error {
	pod, err := PodConfig(settings)
	if err != nil {
		return err
	}
	meta, err := customMetadata(settings)
	if err != nil {
		return err
	}
	switch main := pod.Spec.Containers; {
	case len(main) == 0 || len(main[0].Command)+len(main[0].Args) > 0:
		return errors.New("cannot honour kubernetes.pod_config.spec.containers[0].command or args: that container runs aloft's agent; " +
			"use setup or kubernetes.post_provision_runcmd, or give your container a name of its own")
	case meta.Name != "" || meta.Namespace != "" || pod.Name != "" || pod.Namespace != "":
		return errors.New(
			"cannot honour a name or namespace in kubernetes.custom_metadata or pod_config.metadata; use -c and kubernetes.namespace")
	case settings.DWS.Enabled && settings.Autoscaler != "gke":
		return errors.New("cannot honour kubernetes.dws.enabled without `autoscaler: gke`")
	case settings.DWS.MaxRunMinutes > 0 && (!settings.DWS.Enabled || settings.Queue == ""):
		return errors.New(
			"cannot honour kubernetes.dws.max_run_duration without dws.enabled and a queue; set kueue.local_queue_name, or remove it")
	case settings.EnableDocker.CacheVolume != "" && !slices.ContainsFunc(req.Volumes, func(a provider.Attachment) bool {
		return a.DockerCache && a.Volume.Name == settings.EnableDocker.CacheVolume
	}):
		return errors.New("cannot honour enable_docker.cache_volume under context_configs; set it under kubernetes, or in the task's config")
	case settings.Ports == PortsIngress && len((Ports{Ranges: req.Resources.Ports}).Numbers()) > maxIngressPorts:
		return fmt.Errorf("cannot honour more than %d ports with `kubernetes.ports: ingress`, as each takes a Service", maxIngressPorts)
	}
	labels := with(with(req.Resources.Labels, pod.Labels), meta.Labels)
	if err := cmp.Or(checkConflicts(pod.Spec.Containers[0], req.Resources),
		checkPriority(settings, req.Resources.PriorityClass, pod.Spec, labels)); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(req.Resources.Labels)) {
		problems := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(req.Resources.Labels[key]))
		if len(problems) > 0 {
			return fmt.Errorf("resources.labels.%s is not a Kubernetes label: %s", key, problems[0])
		}
	}
	return nil
}

// CheckMetadata refuses a custom_metadata that is not valid.
func CheckMetadata(settings kubesettings.Context) error {
	_, err := customMetadata(settings)
	return err
}

// checkConflicts refuses a pod_config that would override what the task itself asks for.
func checkConflicts(main corev1.Container, want task.Resources) error {
	image := want.Image.Container
	for _, tag := range want.Image.Machine {
		image = cmp.Or(skyPilotImages()[tag], tag)
	}
	if image != "" && main.Image != "" && qualified(main.Image) != qualified(image) {
		return fmt.Errorf("kubernetes.pod_config names the image %s and the task %s; remove one of them", main.Image, image)
	}
	for _, key := range []corev1.ResourceName{"nvidia.com/gpu", "amd.com/gpu", "google.com/tpu"} {
		for _, amounts := range []corev1.ResourceList{main.Resources.Requests, main.Resources.Limits} {
			if amount, set := amounts[key]; set && amount.AsApproximateFloat64() != math.Ceil(want.Accelerator.Count) {
				return fmt.Errorf("cannot honour %s: %s in kubernetes.pod_config, as jobs would not be given them; ask for them with accelerators",
					key, amount.String())
			}
		}
	}
	return nil
}

// conform checks JSON against a type, and names the path of the first field that is unknown or mistyped.
func conform(value json.RawMessage, t reflect.Type, path string) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	isLeaf := reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
	switch {
	case !isLeaf && (t.Kind() == reflect.Struct || t.Kind() == reflect.Map):
		return conformMap(value, t, path)
	case !isLeaf && t.Kind() == reflect.Slice:
		var items []json.RawMessage
		if json.Unmarshal(value, &items) != nil {
			return fmt.Errorf("%s must be a list", path)
		}
		for i, item := range items {
			if err := conform(item, t.Elem(), fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return err
			}
		}
	case json.Unmarshal(value, reflect.New(t).Interface()) != nil:
		return fmt.Errorf("%s must be %s", path, describeType(t))
	}
	return nil
}

func conformMap(value json.RawMessage, t reflect.Type, path string) error {
	var entries object
	if json.Unmarshal(value, &entries) != nil {
		return fmt.Errorf("%s must be a map", path)
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		var field reflect.Type
		if t.Kind() == reflect.Map {
			field = t.Elem()
		} else if field = fieldsOf(t)[key]; field == nil {
			return fmt.Errorf("%s.%s is not a field of a Kubernetes %s%s",
				path, key, t.Name(), yamlfile.Suggest(key, slices.Sorted(maps.Keys(fieldsOf(t)))))
		}
		if err := conform(entries[key], field, path+"."+key); err != nil {
			return err
		}
	}
	return nil
}

func fieldsOf(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = field.Type
		} else if field.Anonymous {
			maps.Copy(fields, fieldsOf(field.Type))
		}
	}
	return fields
}

func describeType(t reflect.Type) string {
	switch {
	case t == reflect.TypeFor[resource.Quantity]():
		return "a quantity such as 2, 500m or 4Gi"
	case t.Kind() == reflect.String:
		return "a string; put it in quotes"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.Struct:
		return "a valid " + t.Name()
	}
	return "a whole number"
}
