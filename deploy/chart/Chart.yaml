apiVersion: v2
name: hectare
description: Coordinators, pools of workers and etcd, for running Terraform and OpenTofu configurations
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.29.0-0"
