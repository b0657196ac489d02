{{- $api := list . "api" }}
{{- $name := print (include "sandlot.name" .) "-api" }}
{{- $clusterName := print .Release.Namespace ":" $name -}}
# It is granted nothing.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sandlot.metadata" (list . "node") | nindent 2 }}
  annotations: {{ toJson .Values.node.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sandlot.metadata" $api | nindent 2 }}
automountServiceAccountToken: false
---
# Where the nodes are.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "sandlot.metadata" $api | nindent 2 }}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "sandlot.metadata" $api | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
# Which of them are cordoned, and so to be drained.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $clusterName }}
  labels: {{- include "sandlot.labels" $api | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $clusterName }}
  labels: {{- include "sandlot.labels" $api | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
