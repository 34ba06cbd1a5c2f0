replicas: 2

image:
  repository: lastcall-example
  tag: "" # the chart's appVersion if empty; also the name of the release
  pullPolicy: IfNotPresent

# terminationGracePeriodSeconds is their sum plus one second.
shutdown:
  preStopSeconds: 0 # above 0 needs Kubernetes 1.30
  drainSeconds: 5
  budgetSeconds: 20
  closeGraceSeconds: 3

service:
  port: 80

runAsUser: 65532

# More entries for the container's env.
env: []

resources:
  requests:
    cpu: 50m
    memory: 32Mi
  limits:
    memory: 128Mi
