{{/* Short enough to take a suffix. */}}
{{- define "sandlot.name" -}}
{{ ternary .Release.Name (print .Release.Name "-sandlot") (contains "sandlot" .Release.Name) | trunc 58 | trimSuffix "-" }}
{{- end }}

{{/* This and the following take (list $ ROLE). */}}
{{- define "sandlot.selector" -}}
app.kubernetes.io/name: sandlot
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "sandlot.labels" -}}
{{ include "sandlot.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "sandlot.metadata" -}}
name: {{ include "sandlot.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "sandlot.labels" . | nindent 2 }}
{{- end }}

{{/* What the pods of both roles share. */}}
{{- define "sandlot.pod" -}}
{{- $top := first . }}
{{- $role := get $top.Values (last .) -}}
serviceAccountName: {{ include "sandlot.name" $top }}-{{ last . }}
{{- /* They would be named SANDLOT_*, like settings. */}}
enableServiceLinks: false
imagePullSecrets: {{ toJson $top.Values.image.pullSecrets }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") $role.nodeSelector | toJson }}
tolerations: {{ toJson $role.tolerations }}
affinity: {{ toJson $role.affinity }}
{{- with $role.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* What their containers share. It ends inside `env`, which the role continues. */}}
{{- define "sandlot.container" -}}
{{- $top := first . }}
{{- $values := $top.Values }}
{{- $role := get $values (last .) }}
{{- $repository := required "image.repository is required: the image that packaging/Containerfile builds" $values.image.repository -}}
name: {{ last . }}
image: {{ print $repository ":" ($values.image.tag | default $top.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
resources: {{ toJson $role.resources }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - name: SANDLOT_PUBLIC_URL
    value: {{ required "publicUrl is required: the URL that clients use" $values.publicUrl | quote }}
  - name: SANDLOT_PREVIEW_DOMAIN
    value: {{ required "previewDomain is required: previews are served below it" $values.previewDomain | quote }}
  {{- range list "SANDLOT_CLUSTER_KEY" "SANDLOT_DATABASE_URL" }}
  - {{ include "sandlot.secret" (list $top . false) }}
  {{- end }}
  {{- range $name, $value := mergeOverwrite (deepCopy $values.settings) $role.settings }}
  - name: SANDLOT_{{ upper $name | replace "-" "_" }}
    {{- if kindIs "slice" $value }}
    value: {{ join (ternary " " "," (eq (replace "-" "_" $name) "allow_private")) $value | quote }}
    {{- else }}
    {{- /* Through JSON, or a large number would get an exponent. */}}
    value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
    {{- end }}
  {{- end }}
  {{- range $role.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* A variable from the Secret. Takes (list $ KEY OPTIONAL). */}}
{{- define "sandlot.secret" -}}
{{- $secret := required "existingSecret is required: values.yaml lists its keys" (first .).Values.existingSecret }}
{{- $reference := dict "name" $secret "key" (index . 1) "optional" (last .) }}
{{- dict "name" (index . 1) "valueFrom" (dict "secretKeyRef" $reference) | toJson }}
{{- end }}
