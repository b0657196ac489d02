{{- $node := list . "node" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "sandlot.metadata" $node | nindent 2 }}
spec:
  # No surge: the old pod holds the port and the data directory.
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ .Values.node.maxUnavailable }}, maxSurge: 0}
  selector:
    matchLabels: {{- include "sandlot.selector" $node | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandlot.labels" $node | nindent 8 }}
      annotations: {{ toJson .Values.node.podAnnotations }}
    spec:
      {{- include "sandlot.pod" $node | nindent 6 }}
      automountServiceAccountToken: false
      # Sandboxes outlive the pod, so they cannot be in namespaces that end with it.
      hostPID: true
      hostNetwork: true
      # The database and the object store may be Services.
      dnsPolicy: ClusterFirstWithHostNet
      terminationGracePeriodSeconds: 300
      containers:
        - {{- include "sandlot.container" $node | nindent 10 }}
            - {{ include "sandlot.secret" (list . "SANDLOT_ADMIN_KEY" false) }}
            - {{ include "sandlot.secret" (list . "AWS_ACCESS_KEY_ID" true) }}
            - {{ include "sandlot.secret" (list . "AWS_SECRET_ACCESS_KEY" true) }}
            - {name: AWS_REGION, value: {{ quote .Values.objectStore.region }}}
            {{- with .Values.objectStore.endpoint }}
            - {name: AWS_ENDPOINT, value: {{ quote . }}}
            - {name: AWS_ALLOW_HTTP, value: {{ hasPrefix "http://" . | quote }}}
            {{- end }}
            - {name: HOST_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          args:
            - serve
            - --role=node
            - --node-name=$(HOST_NAME)
            - --listen=$(HOST_ADDRESS):{{ .Values.node.port }}
            - --node-lease={{ .Values.node.lease }}
            - --object-store={{ required "objectStore.url is required: s3://BUCKET[/PREFIX]" .Values.objectStore.url }}
            - --data-dir={{ .Values.node.hostPath }}/data
            - --cache-dir={{ .Values.node.hostPath }}/cache
            - --on-shutdown=keep
          ports:
            - {name: link, containerPort: {{ .Values.node.port }}}
          securityContext:
            privileged: true
            runAsUser: 0
          # The port is bound only once the node is ready, and answers nobody without the cluster's key.
          startupProbe:
            tcpSocket: {port: link}
            periodSeconds: 1
            failureThreshold: {{ .Values.node.startupSeconds }}
          readinessProbe:
            tcpSocket: {port: link}
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: link}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            # Each sandbox's network namespace is a mount in here, which the next pod must find.
            - {name: state, mountPath: {{ quote .Values.node.hostPath }}, mountPropagation: Bidirectional}
            # The top of the hierarchies, where guests are out of the pod's own group.
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            {{- range .Values.node.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: {{ quote .Values.node.hostPath }}, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- range .Values.node.volumes }}
        - {{ toJson . }}
        {{- end }}
---
# The replicas find the nodes in this Service's endpoints.
apiVersion: v1
kind: Service
metadata: {{- include "sandlot.metadata" $node | nindent 2 }}
spec:
  clusterIP: None
  # A node's lease says whether it is alive. It may well be, while its kubelet is not.
  publishNotReadyAddresses: true
  selector: {{- include "sandlot.selector" $node | nindent 4 }}
  ports:
    - {name: link, port: {{ .Values.node.port }}, targetPort: link}
