{{- /*
After an uninstall, this Job removes the placeholders, wakes the workloads and restores the pools. It runs last, because
a daemon that still ran would undo its work. By then the daemon's roles and policy are gone, so the Job brings its own.

On the platform `kubernetes` even a dry run has the Job, since a rollback to it may leave workloads asleep. Elsewhere a
release that was never live has none, since another daemon may be scaling the same pools.
*/}}
{{- $facts := include "headroomd.facts" . | fromJson }}
{{- if or $facts.placeholders (eq (include "headroomd.hasBeenLive" .) "true") }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $name := printf "%s-release" (include "headroomd.name" .) }}
{{- /* A cloud identity is bound to the name of the daemon's account, so the Job takes that name where it needs one. */}}
{{- $accountName := ternary $name (include "headroomd.name" .) $facts.placeholders }}
{{- $account := dict "name" $accountName "prefix" $name "namespace" .Release.Namespace "annotations" $hook }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account.name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{- merge (dict) $hook .Values.serviceAccount.annotations | toYaml | nindent 4 }}
{{- /* An earlier policy may have put workloads to sleep, whatever the present one says. */}}
{{- $_ := set $facts "sleeps" (or $facts.sleeps $facts.drains $facts.placeholders) }}
{{- $_ := set $facts "live" true }}
{{- $_ := set $facts "restarts" false }}
{{- include "headroomd.roles" (dict "account" $account "facts" $facts) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    {{- toYaml $hook | nindent 4 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "headroomd.labels" . | nindent 8 }}
        {{- if eq $facts.kind "aks" }}
        azure.workload.identity/use: "true"
        {{- end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $account.name }}
      restartPolicy: Never
      {{- include "headroomd.pod" . | nindent 6 }}
      containers:
        - {{ include "headroomd.container" . | indent 10 | trim }}
          # The release goes by the marks that the daemon left in the cluster.
          args: [release, --config, "env:POLICY", --no-state]
          env:
            # Kubernetes would expand $(NAME) in the policy, and reads $$ as one dollar sign.
            - { name: POLICY, value: {{ .Values.policy | trimPrefix "\ufeff" | replace "$" "$$" | toJson }} }
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          volumeMounts: {{ toJson .Values.extraVolumeMounts }}
      volumes: {{ toJson .Values.extraVolumes }}
{{- end }}
