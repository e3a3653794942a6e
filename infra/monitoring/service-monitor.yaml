# Has the Prometheus Operator scrape every replica behind Muster's Service.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: muster
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: muster
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
