apiVersion: v1
kind: ConfigMap
metadata:
  name: web
data:
  LASTCALL_BUDGET: 25s
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: app
          image: web:1.4.0
          envFrom:
            - configMapRef:
                name: web
          readinessProbe:
            httpGet:
              path: /ready
              port: 8080
          lifecycle:
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - |
                    echo stopping
                    sleep 5
