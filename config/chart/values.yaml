# Build the image with the repository's Dockerfile, and give its full name, like registry.example.com/headroomd:0.1.0.
image: ""
imagePullSecrets: []

# A dry run plans and reports. It has no permission to write.
dryRun: true

# To use your own policy, pass --set-file policy=FILE. The chart grants the permissions that its platform needs.
policy: |
  name = "kubernetes"
  mode = "steer"
  platform.kind = "kubernetes"
  objective = { start_within = "30s", percent = 99 }

state:
  # The state is kept on a persistent volume. With no storage class, the cluster's default is used.
  storageClass: ""
  size: 4Gi
  # If this names a Secret, the state is kept in the PostgreSQL database at the Secret's `url`, and needs no volume.
  postgresSecret: ""

# More than one replica needs state.postgresSecret.
replicas: 1

# The API's token is the `token` of this Secret. By default the chart makes one. Name your own if you render the
# chart with no access to the cluster, as Argo CD does, or the token changes each time.
tokenSecret: ""

serviceAccount:
  # On the platforms eks, gke and aks, these bind the account to a cloud identity.
  annotations: {}

rbac:
  # This allows scaling any workload, even if the policy puts none to sleep. Set it if an override will.
  sleepWorkloads: false
  # This allows restarting a Deployment whose pod has the annotation headroomd/replace-before-evicting.
  replaceBeforeEvicting: false

# These two need the Prometheus Operator. Give them the labels by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# The dashboards go in a ConfigMap, which Grafana's sidecar finds by these labels.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Only these peers may reach the API and the metrics. With none, only the pods of the same namespace may.
networkPolicy:
  enabled: false
  from: []

resources:
  requests: { cpu: 100m, memory: 128Mi }
  limits: { memory: 512Mi }
# The default is system-cluster-critical in kube-system, and none elsewhere.
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - { key: CriticalAddonsOnly, operator: Exists }
# The default keeps the pod off spot nodes.
affinity: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
