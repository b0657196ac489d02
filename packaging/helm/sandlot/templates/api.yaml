{{- $api := list . "api" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sandlot.metadata" $api | nindent 2 }}
spec:
  replicas: {{ .Values.api.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "sandlot.selector" $api | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandlot.labels" $api | nindent 8 }}
      annotations: {{ toJson .Values.api.podAnnotations }}
    spec:
      {{- include "sandlot.pod" $api | nindent 6 }}
      automountServiceAccountToken: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "sandlot.selector" $api | nindent 14 }}
      containers:
        - {{- include "sandlot.container" $api | nindent 10 }}
          args:
            - serve
            - --role=api
            - --listen=0.0.0.0:7878
            - --node-service={{ include "sandlot.name" . }}-node
          ports:
            - {name: http, containerPort: 7878}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /healthz, which fails without the database: a restart would not mend that.
          livenessProbe:
            tcpSocket: {port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Requests keep coming until every proxy has heard that the pod is going.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          volumeMounts: {{ toJson .Values.api.volumeMounts }}
      volumes: {{ toJson .Values.api.volumes }}
---
apiVersion: v1
kind: Service
metadata: {{- include "sandlot.metadata" $api | nindent 2 }}
  annotations: {{ toJson .Values.api.service.annotations }}
spec:
  type: {{ .Values.api.service.type }}
  selector: {{- include "sandlot.selector" $api | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.api.service.port }}, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "sandlot.metadata" $api | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.api.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sandlot.selector" $api | nindent 6 }}
