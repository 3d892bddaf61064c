{{- define "headroomd.name" -}}
{{- $name := ternary .Release.Name (printf "%s-headroomd" .Release.Name) (contains "headroomd" .Release.Name) -}}
{{- $name | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "headroomd.labels" -}}
app.kubernetes.io/name: headroomd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Reads from the policy what the other templates depend on, as JSON. */}}
{{- define "headroomd.facts" -}}
{{- $policy := .Values.policy | trimPrefix "\ufeff" | fromToml -}}
{{- with $policy.Error }}{{ fail (printf "the policy is not valid TOML: %s; to pass a file, use --set-file policy=FILE" .) }}{{ end -}}
{{- $kind := dig "platform" "kind" "" $policy | lower -}}
{{- if not $kind }}{{ fail "the policy has no platform.kind; pass a whole policy with --set-file policy=FILE" }}{{ end -}}
{{- dict
  "kind" $kind
  "live" (not (or .Values.dryRun $policy.dry_run))
  "drains" (has $kind (list "eks" "gke" "aks"))
  "placeholders" (eq $kind "kubernetes")
  "sleeps" (or .Values.rbac.sleepWorkloads (regexMatch "\"shutdown_hours\":.*\"workloads\":" (toJson $policy)))
  "restarts" .Values.rbac.replaceBeforeEvicting
  "namespace" (dig "platform" "placeholder_namespace" .Release.Namespace $policy)
  "priorityClass" (dig "platform" "placeholder_priority_class" "headroomd-placeholder" $policy)
  | toJson -}}
{{- end -}}

{{/* Gives "true" if this revision or an earlier one is live. The policy's ConfigMap carries that across upgrades. */}}
{{- define "headroomd.hasBeenLive" -}}
{{- $earlier := lookup "v1" "ConfigMap" .Release.Namespace (include "headroomd.name" .) -}}
{{- or (include "headroomd.facts" . | fromJson).live (dig "metadata" "annotations" "headroomd/has-been-live" "false" $earlier) -}}
{{- end -}}

{{/* Makes every role that the facts call for. */}}
{{- define "headroomd.roles" -}}
{{- $facts := .facts }}
{{- /* Each role maps to its namespace, or to nothing if it is for the whole cluster. */}}
{{- $roles := dict "read" "" }}
{{- if $facts.placeholders }}{{ $_ := set $roles "placeholders" $facts.namespace }}{{ end }}
{{- if $facts.sleeps }}{{ $_ := set $roles "workloads" "" }}{{ end }}
{{- if $facts.live }}
  {{- if or $facts.drains $facts.placeholders }}{{ $_ := set $roles "write" "" }}{{ end }}
  {{- if has $facts.kind (list "gke" "aks") }}{{ $_ := set $roles "marks" "kube-system" }}{{ end }}
  {{- if and $facts.drains $facts.restarts }}{{ $_ := set $roles "restart" "" }}{{ end }}
{{- end }}
{{- range $role, $namespace := $roles }}
{{- $rules := include (printf "headroomd.rules.%s" $role) $facts }}
{{- include "headroomd.role" (dict "account" $.account "role" $role "namespace" $namespace "rules" $rules) }}
{{- end }}
{{- end -}}

{{/* Makes a role and binds it to a service account. With no `namespace`, the role is for the whole cluster. */}}
{{- define "headroomd.role" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- range list $kind (printf "%sBinding" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}
metadata:
  name: {{ $.account.prefix }}-{{ $.role }}
  {{- with $.namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  {{- with $.account.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if eq . $kind }}
rules: {{- $.rules | trim | nindent 2 }}
{{- else }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.account.prefix }}-{{ $.role }} }
subjects:
  - { kind: ServiceAccount, name: {{ $.account.name }}, namespace: {{ $.account.namespace | quote }} }
{{- end }}
{{- end }}
{{- end -}}

{{/* The daemon's pod and the pod that releases the cluster share these fields. */}}
{{- define "headroomd.pod" -}}
# Service links would add variables that begin with HEADROOMD_, the prefix of headroomd's own settings.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
{{- end -}}

{{- define "headroomd.container" -}}
name: headroomd
image: {{ required "build the image, push it, and pass --set image=REGISTRY/headroomd:TAG" .Values.image | quote }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end -}}
