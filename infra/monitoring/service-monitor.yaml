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
    - port: https
      scheme: https
      # For the chart's own certificate. With tls.secretName, give its authority and a name in it.
      tlsConfig:
        ca:
          configMap: {name: muster-ca, key: ca.crt}
        serverName: muster.muster-system.svc
      path: /metrics
      interval: 15s
