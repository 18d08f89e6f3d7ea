package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
)

type object = map[string]json.RawMessage

// overlay merges the fragments of a config key into a value, later ones
// winning. Each is checked first, so that an error names a path as the user wrote it.
func overlay[T any](base T, key string, fragments []json.RawMessage) (merged T, err error) {
	if len(fragments) == 0 {
		return base, nil
	}
	text, err := json.Marshal(base)
	if err != nil {
		return merged, err
	}
	for _, fragment := range fragments {
		if err := conform(fragment, reflect.TypeFor[T](), "kubernetes."+key); err != nil {
			return merged, err
		}
		text = merge("", text, fragment)
	}
	if err := json.Unmarshal(text, &merged); err != nil {
		return merged, fmt.Errorf("kubernetes.%s: %w", key, err)
	}
	return merged, nil
}

// PodConfig is what pod_config alone makes of a pod.
func PodConfig(settings kubesettings.Context) (corev1.Pod, error) {
	return overlay(corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: Container}}}}, "pod_config", settings.PodConfig)
}

func customMetadata(settings kubesettings.Context) (metav1.ObjectMeta, error) {
	return overlay(metav1.ObjectMeta{}, "custom_metadata", settings.CustomMetadata)
}

// merge combines two values of a field. Maps merge, lists merge by the field's rule, and the rest is replaced.
func merge(field string, base, over json.RawMessage) json.RawMessage {
	var baseMap, overMap object
	var baseList, overList []json.RawMessage
	var merged []byte // raw values that were decoded always encode again
	switch {
	case json.Unmarshal(base, &baseMap) == nil && json.Unmarshal(over, &overMap) == nil && baseMap != nil && overMap != nil:
		for key, value := range overMap {
			baseMap[key] = merge(key, baseMap[key], value)
		}
		merged, _ = json.Marshal(baseMap)
	case field != "command" && field != "args" && json.Unmarshal(base, &baseList) == nil && json.Unmarshal(over, &overList) == nil &&
		overList != nil:
		merged, _ = json.Marshal(mergeList(field, baseList, overList))
	default:
		return over
	}
	return merged
}

func mergeList(field string, base, over []json.RawMessage) []json.RawMessage {
	key := identifyingKey(field)
	identity := func(item json.RawMessage) []byte {
		var fields object
		_ = json.Unmarshal(item, &fields) // an item that is no map has no identity
		return fields[key]
	}
	for _, item := range over {
		id := identity(item)
		i := slices.IndexFunc(base, func(old json.RawMessage) bool { return id != nil && bytes.Equal(identity(old), id) })
		if id == nil && field == "containers" && len(base) > 0 {
			i = 0
		}
		switch {
		case i < 0:
			base = append(base, item)
		case field == "env" || field == "volumes": // these hold one of several kinds of source, and never two
			base[i] = replaceSource(base[i], item)
		default:
			base[i] = merge("", base[i], item)
		}
	}
	return base
}

// replaceSource merges two items, less the sources of the first that the second does not have.
func replaceSource(base, over json.RawMessage) json.RawMessage {
	var baseMap, overMap object
	if json.Unmarshal(base, &baseMap) != nil || json.Unmarshal(over, &overMap) != nil || len(overMap) == 1 {
		return base
	}
	for key := range overMap {
		overMap[key] = merge(key, baseMap[key], overMap[key])
	}
	merged, _ := json.Marshal(overMap) // raw values that were decoded always encode again
	return merged
}

// identifyingKey is the key by which the items of a list merge. Lists without one are appended to.
func identifyingKey(field string) string {
	switch field {
	case "containers", "initContainers", "ephemeralContainers", "volumes", "env", "resourceClaims", "claims", "imagePullSecrets":
		return "name"
	}
	return map[string]string{
		"volumeMounts": "mountPath", "volumeDevices": "devicePath", "ports": "containerPort",
		"hostAliases": "ip", "topologySpreadConstraints": "topologyKey",
	}[field]
}
