apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ quote .Values.driverName }}
  labels: {{- include "iser.labels" (list . "driver") | nindent 4 }}
spec:
  # Detaching is what fences a lost node.
  attachRequired: true
  fsGroupPolicy: File
  podInfoOnMount: false
  # An inline volume would let any pod name any LUN.
  volumeLifecycleModes: [Persistent]
