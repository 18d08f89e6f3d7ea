package config_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
)

func serverWith(t *testing.T, text string) *config.Config {
	t.Helper()
	c, err := config.Load(config.Sources{
		Providers: rules(), Vars: environ.Vars{"SKYPILOT_CONFIG": "server.yaml"}, ReadFile: func(string) ([]byte, error) {
			return []byte(text), nil
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestMembersConfigPassesAnAllowlist(t *testing.T) {
	server := serverWith(t, "")
	pod := func(spec string) string { return "kubernetes: {pod_config: {spec: {" + spec + "}}}" }
	container := func(fields string) string { return pod("containers: [{" + fields + "}]") }
	for text, names := range map[string]string{
		pod("volumes: [{name: a, hostPath: {path: /}}]"):                         "hostPath",
		pod("volumes: [{name: a, secret: {secretName: s}}]"):                     "secret",
		pod("volumes: [{name: a, projected: {}}]"):                               "projected",
		pod("volumes: [{name: a, persistentVolumeClaim: {}}]"):                   "persistentVolumeClaim",
		pod("hostNetwork: true"):                                                 "hostNetwork",
		pod("HOSTPID: true"):                                                     "HOSTPID",
		pod("serviceAccountName: a"):                                             "serviceAccountName",
		pod("imagePullSecrets: [{name: a}]"):                                     "imagePullSecrets",
		pod("initContainers: [{name: a}]"):                                       "initContainers",
		container("name: dind"):                                                  "another container",
		container("volumeMounts: [{name: of-the-admin, mountPath: /a}]"):         "of-the-admin",
		"tools: {conda_channel: 'https://mine.test'}":                            "tools.conda_channel",
		container("securityContext: {privileged: true}"):                         "privileged",
		container("securityContext: {capabilities: {add: [SYS_ADMIN]}}"):         "capabilities",
		container("env: [{name: A, valueFrom: {secretKeyRef: {name: s}}}]"):      "valueFrom",
		container("envFrom: [{secretRef: {name: s}}]"):                           "envFrom",
		container("ports: [{hostPort: 22}]"):                                     "hostPort",
		container("resources: {limits: {nvidia.com/gpu: 8}}"):                    "resources",
		"kubernetes: {pod_config: {metadata: {namespace: a}}}":                   "namespace",
		"kubernetes: {custom_metadata: {annotations: {iam.test/role: a}}}":       "iam.test/role",
		"kubernetes: {context_configs: {c: {pod_config: {spec: {hostIPC: 1}}}}}": "hostIPC",
		"kubernetes: {context_configs: {c: {namespace: a}}}":                     "kubernetes.namespace",
		"kubernetes: {remote_identity: a}":                                       "kubernetes.remote_identity",
		"kubernetes: {enable_docker: true}":                                      "kubernetes.enable_docker",
		"kubernetes: {pricing: {cpu: 0}}":                                        "kubernetes.pricing",
		"aws: {ssh_proxy_command: id}":                                           "aws.ssh_proxy_command",
		"docker: {run_options: [--privileged]}":                                  "docker.run_options",
	} {
		for _, texts := range []config.Texts{{Files: []string{text}}, {Overrides: []string{text}}} {
			_, err := server.Combine(config.Combination{Texts: texts})
			if _, denied := errors.AsType[*config.DeniedError](err); !denied || !strings.Contains(err.Error(), names) {
				t.Errorf("%s: got %v", text, err)
			}
			if _, err := server.Combine(config.Combination{Texts: texts, Trust: config.Admin}); err != nil {
				t.Errorf("%s from an admin: %v", text, err)
			}
		}
	}
	harmless := pod("nodeSelector: {a/b: c}, volumes: [{name: shm, emptyDir: {medium: Memory}}], containers: [{env: [{name: A, value: " +
		"b}], volumeMounts: [{name: shm, mountPath: /dev/shm}]}]")
	if _, err := server.Combine(config.Combination{Texts: config.Texts{Files: []string{harmless}}}); err != nil {
		t.Error(err)
	}
	if _, err := server.Combine(config.Combination{Texts: config.Texts{Files: []string{"workspaces: {mine: {}}"}},
		Trust: config.Admin}); err == nil {
		t.Error("a client made a workspace")
	}
}

func TestWorkspacesLimitInfrastructure(t *testing.T) {
	server := serverWith(t, `
allowed_clouds: [aws, k8s, gcp]
kubernetes: {namespace: shared, context_configs: {prod: {namespace: other}}}
limits: {gpus: 8, clusters: 2, users: {Ann: {gpus: 0}}}
workspaces:
  research: {gcp: {disabled: true}, aws: {profile: lab}, kubernetes: {namespace: lab, allowed_contexts: [prod]}}`)
	c, err := server.Combine(config.Combination{
		Texts: config.Texts{Files: []string{"allowed_clouds: [gcp, k8s, azure]\nactive_workspace: research"}}, Preferred: "default",
	})
	if err != nil {
		t.Fatal(err)
	}
	allowed := func() string {
		return strings.Join(slices.DeleteFunc(rules().Names(), func(cloud string) bool { return !c.Allows(cloud) }), " ")
	}
	if allowed() != "kubernetes" || slices.Contains(c.AllowedClouds, "azure") || kube(c).For("prod").Namespace != "lab" ||
		c.Vars["AWS_PROFILE"] != "lab" {
		t.Errorf("in research: %+v", c)
	}
	if c = c.In("default"); allowed() != "gcp kubernetes" || kube(c).For("prod").Namespace != "other" || c.Vars != nil {
		t.Errorf("in default: %+v", c)
	}
	if limits := c.Server.LimitsFor("ann"); *limits.GPUs != 0 || *limits.Clusters != 2 || limits.HourlyCost != nil {
		t.Errorf("ann's limits are %+v", limits)
	}
}

func TestRewriteChangesOnlyWhatThePolicyDid(t *testing.T) {
	server := serverWith(t,
		"limits: {gpus: 1}\nkubernetes: {ports: podip, provision_timeout: 5, pod_config: {spec: {tolerations: [{key: a}]}}}")
	c, err := server.Combine(config.Combination{
		Texts: config.Texts{Files: []string{"kubernetes: {pod_config: {spec: {tolerations: [{key: b}]}}}"}},
	})
	if err == nil {
		c, err = c.Rewrite(strings.Replace(strings.Replace(c.Flat(), "podip", "ingress", 1), "provision_timeout: 5", "", 1), config.Layer{},
			config.Controller{})
	}
	if err != nil {
		t.Fatal(err)
	}
	if k := kube(c).General; k.Ports != "ingress" || k.ProvisionTimeout != nil || len(k.PodConfig) != 2 || c.Server.LimitsFor("").GPUs == nil {
		t.Errorf("got %+v", c)
	}
}
