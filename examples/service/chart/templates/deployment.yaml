{{- $stop := .Values.shutdown }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion | toString -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "example.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "example.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "example.selector" . | nindent 8 }}
    spec:
      terminationGracePeriodSeconds: {{ add $stop.preStopSeconds $stop.drainSeconds $stop.budgetSeconds $stop.closeGraceSeconds 1 }}
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ int .Values.runAsUser }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: service
          image: {{ printf "%s:%s" .Values.image.repository $tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports:
            - name: http
              containerPort: 8080
          env:
            - name: LASTCALL_RELEASE
              value: {{ $tag | quote }}
            - name: LASTCALL_DRAIN
              value: {{ int $stop.drainSeconds }}s
            - name: LASTCALL_BUDGET
              value: {{ int $stop.budgetSeconds }}s
            - name: LASTCALL_CLOSE_GRACE
              value: {{ int $stop.closeGraceSeconds }}s
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # The port opens only after the start hooks, so liveness waits for it.
          startupProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /live, port: http}
            timeoutSeconds: 3
          {{- with $stop.preStopSeconds }}
          lifecycle:
            preStop:
              sleep:
                seconds: {{ int . }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
