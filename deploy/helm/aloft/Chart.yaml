apiVersion: v2
name: aloft
description: aloft's API server, which runs a team's AI jobs on any infrastructure
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
