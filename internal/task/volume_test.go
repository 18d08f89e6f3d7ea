package task

import (
	"reflect"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv/standin"
)

func TestVolumeFileAndFlags(t *testing.T) {
	file := "\ufeffname: old\r\ntype: K8S-PVC\r\ninfra: k8s/prod\r\nsize: 1.5Ti\r\nconfig: {access_mode: readwritemany}\r\n"
	got, err := ParseVolume("v.yaml", []byte(file), []Field{{Flag: "--name", Key: "name", Value: "data"}}, standin.Providers())
	want := VolumeSpec{Name: "data", Type: VolumeClaim, Cloud: "kubernetes", Region: "prod", SizeGB: 1536, AccessMode: ReadWriteMany}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadVolumeFiles(t *testing.T) {
	for file, want := range map[string]string{
		"{name: A_b, type: k8s-pvc, size: 1}":                               "cannot name a volume",
		"{name: a, type: k8s-pvc}":                                          "size",
		"{name: a, type: k8s-pvc, size: 100Mi}":                             "at least 1Gi",
		"{name: a, type: k8s-pvc, size: 1, infra: aws}":                     "is on Kubernetes",
		"{name: a, type: runpod-network-volume, size: 10, labels: {a: b}}":  "cannot honour",
		"{name: a, type: k8s-hostpath, config: {host_path: /a/..}}":         "other than /",
		"{name: a, type: k8s-hostpath, size: 1, config: {host_path: /a}}":   "cannot honour size",
		"{name: a, type: k8s-pvc, size: 1, config: {storage_class: quick}}": "storage_class_name",
		"name: a\n---\nname: b":                                             "one volume",
	} {
		if _, err := ParseVolume("v.yaml", []byte(file), nil, standin.Providers()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}
