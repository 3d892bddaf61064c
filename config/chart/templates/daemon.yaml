{{- $name := include "headroomd.name" . }}
{{- $facts := include "headroomd.facts" . | fromJson }}
{{- if and (gt (int .Values.replicas) 1) (not .Values.state.postgresSecret) }}
{{- fail "replicas share their state through PostgreSQL; set state.postgresSecret, or run one replica" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "headroomd.labels" . | nindent 4 }}
  annotations:
    headroomd/has-been-live: {{ include "headroomd.hasBeenLive" . | quote }}
data:
  # headroomd reloads the policy whenever this ConfigMap changes.
  policy.toml: {{ toJson .Values.policy }}
{{- if not .Values.tokenSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "headroomd.labels" . | nindent 4 }}
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "headroomd.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "headroomd.labels" . | nindent 4 }}
    app.kubernetes.io/component: daemon
  ports:
    - { name: http, port: 9620 }
---
# Unlike a Deployment, a StatefulSet never starts a second copy while the first may still run.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "headroomd.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}
  # With the default policy, a pod that never became ready would block the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "headroomd.labels" . | nindent 6 }}
      app.kubernetes.io/component: daemon
  template:
    metadata:
      labels:
        {{- include "headroomd.labels" . | nindent 8 }}
        app.kubernetes.io/component: daemon
        {{- if eq $facts.kind "aks" }}
        # AKS gives a workload identity's token only to pods with this label.
        azure.workload.identity/use: "true"
        {{- end }}
      {{- $scrape := dict "prometheus.io/scrape" (not .Values.serviceMonitor.enabled | toString) "prometheus.io/port" "9620" }}
      annotations: {{ merge (dict) .Values.podAnnotations $scrape | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      {{- with .Values.priorityClassName | default (ternary "system-cluster-critical" "" (eq .Release.Namespace "kube-system")) }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- include "headroomd.pod" . | nindent 6 }}
      {{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      affinity:
        nodeAffinity:
          {{- if $facts.placeholders }}
          # The cluster's own autoscaler works while headroomd is down, so a spot node is better than none.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
          {{- else }}
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              -
          {{- end }}
                matchExpressions:
                  - { key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"] }
                  - { key: cloud.google.com/gke-preemptible, operator: NotIn, values: ["true"] }
                  - { key: kubernetes.azure.com/priority, operator: NotIn, values: [spot] }
                  - { key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot] }
                  - { key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT] }
                  - { key: karpenter.sh/capacity-type, operator: NotIn, values: [spot] }
                  - { key: node.kubernetes.io/lifecycle, operator: NotIn, values: [spot] }
                  - { key: headroomd/lifecycle, operator: NotIn, values: [spot] }
      {{- end }}
      containers:
        - {{ include "headroomd.container" . | indent 10 | trim }}
          args: [run]
          env:
            - { name: HEADROOMD_CONFIG, value: /etc/headroomd }
            - { name: HEADROOMD_DRY_RUN, value: {{ .Values.dryRun | quote }} }
            - { name: HEADROOMD_TOKEN_FILE, value: /run/secrets/headroomd/token }
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            {{- with .Values.state.postgresSecret }}
            - { name: HEADROOMD_STATE, valueFrom: { secretKeyRef: { name: {{ quote . }}, key: url } } }
            {{- else }}
            - { name: HEADROOMD_STATE, value: /var/lib/headroomd/state.db }
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: http, containerPort: 9620 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          volumeMounts:
            # The policy is not mounted with subPath, because Kubernetes never updates such a mount.
            - { name: policy, mountPath: /etc/headroomd, readOnly: true }
            - { name: token, mountPath: /run/secrets/headroomd, readOnly: true }
            {{- if not .Values.state.postgresSecret }}
            - { name: state, mountPath: /var/lib/headroomd }
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: policy, configMap: { name: {{ $name }} } }
        - { name: token, secret: { secretName: {{ .Values.tokenSecret | default $name | quote }} } }
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  {{- if not .Values.state.postgresSecret }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.state.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.state.size | quote }} }
  {{- end }}
