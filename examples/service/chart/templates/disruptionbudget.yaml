apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "example.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "example.selector" . | nindent 6 }}
