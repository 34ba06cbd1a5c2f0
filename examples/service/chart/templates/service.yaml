apiVersion: v1
kind: Service
metadata:
  {{- include "example.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "example.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ int .Values.service.port }}
      targetPort: http
