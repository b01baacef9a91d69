apiVersion: v2
name: iser-attach
description: A CSI driver for iSER LUNs, which fences a lost node at the target
type: application
version: 0.2.0
kubeVersion: ">= 1.28.0-0"
