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
{{- include "headroomd.roles" (dict "account" $account "facts" $facts) }}
