{{- $facts := include "headroomd.facts" . | fromJson }}
{{- $name := include "headroomd.name" . }}
{{- $account := dict "name" $name "prefix" $name "namespace" .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account.name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- /* Once granted, the role stays, because a policy that stops putting workloads to sleep must still wake them. */}}
{{- if lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (printf "%s-workloads" $name) }}
{{- $_ := set $facts "sleeps" true }}
{{- end }}
{{- include "headroomd.roles" (dict "account" $account "facts" $facts) }}
