package manual_test

import (
	"slices"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

// place is the infrastructure that a reader has.
type place int

const (
	kubernetes place = iota
	nothing
	sshHosts
	aws
	slurm
)

const (
	h100 = "NVIDIA H100 80GB HBM3"
	// nvidiaSMI plays the driver, as no test has a GPU.
	nvidiaSMI = "#!/bin/sh\nfor i in 0 1 2 3 4 5 6 7; do echo $i, " + h100 + "; done\n"
)

func (p place) newUser(t *testing.T, emulator *moto) *testenv.User {
	switch p {
	case kubernetes:
		return userOfKubernetes(t)
	case aws:
		return userOfAWS(t, emulator)
	}
	network := sshhost.NewNetwork(t)
	if p == slurm {
		user := testenv.Slurm(t).NewUser()
		user.Wrap = network.Enter
		return user
	}
	user := testenv.NewUser(t)
	user.Wrap = network.Enter
	user.Write("~/.aloft/config.yaml", "tools: {supply: false}\n")
	if p == sshHosts {
		var known string
		for range 2 {
			known += network.AddHost(sshhost.Options{GPUs: slices.Repeat([]string{h100}, 2)}).KnownHostsLine()
		}
		user.Write("~/.ssh/config", "Host *\n  UserKnownHostsFile "+user.Write("~/.ssh/known_hosts", known)+"\n")
		user.Vars["KEY"], user.Vars["HOST1"], user.Vars["HOST2"] = network.Key, network.Hosts[0].IP, network.Hosts[1].IP
	}
	return user
}

func userOfKubernetes(t *testing.T) *testenv.User {
	const image = "lab.test/debian-python:1"
	cluster := testenv.Kubernetes(t)
	testenv.Mirror(t) // the image comes with it
	cluster.Kubectl("create", "configmap", "driver", "--from-literal=nvidia-smi="+nvidiaSMI)
	user := cluster.NewUser(image)
	user.Vars["NAMESPACE"], user.Vars["IMAGE"] = cluster.Namespace, image
	user.Write("~/.sky/config.yaml", `
tools: {supply: false}
kubernetes:
  provision_timeout: 120 # other tests may hold the GPUs
  pod_config:
    spec:
      volumes: [{name: driver, configMap: {name: driver, defaultMode: 493}}]
      containers: [{volumeMounts: [{name: driver, mountPath: /usr/local/bin/nvidia-smi, subPath: nvidia-smi}]}]
`)
	cluster.OnLabNetwork(user)
	return user
}
