{{- if .Values.ingress.enabled }}
{{- $host := (urlParse .Values.publicUrl).hostname | required "publicUrl must be a URL, such as https://sandlot.example.com" }}
{{- $previews := print "*." .Values.previewDomain -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "sandlot.metadata" (list . "api") | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    {{- with .Values.ingress.apiTlsSecret }}
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
    {{- end }}
    {{- with .Values.ingress.previewTlsSecret }}
    - {hosts: [{{ quote $previews }}], secretName: {{ quote . }}}
    {{- end }}
  rules:
    {{- range list $host $previews }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "sandlot.name" $ }}-api
                port: {name: http}
    {{- end }}
{{- end }}
