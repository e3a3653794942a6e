image:
  repository: muster
  # sha256:... of the image that you built and pushed. It wins over the tag.
  digest: ""
  # For an image that was loaded straight onto the nodes, as in kind.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

# The API's own TLS. Turn it off only where something else, such as a mesh, encrypts its traffic.
tls:
  enabled: true
  # A Secret with tls.crt and tls.key, such as cert-manager's. Without one the chart makes a
  # certificate, and puts its authority in the ConfigMap NAME-ca.
  secretName: ""
  # Names and addresses for that certificate, beside the Service's and localhost.
  hosts: []

# The chart does not install Temporal.
temporal:
  host: temporal-frontend.temporal:7233
  namespace: muster
  uiUrl: ""
  # TLS with public authorities. Each setting below turns it on too.
  tls: false
  serverName: ""
  # Names of Secrets in the release's namespace, with the keys ca.crt; tls.crt and tls.key; api-key.
  caSecret: ""
  clientCertificateSecret: ""
  apiKeySecret: ""

# History, usage and logs: docs/archive.md. For each URL that is empty the chart runs a server.
archive:
  databaseUrl: ""
  storeUrl: ""
  # A Secret of variables, such as PGPASSWORD and AWS_SECRET_ACCESS_KEY. Without one the chart makes
  # those two for its own servers.
  secretName: ""
  # Default: the cluster's default class.
  storageClassName: ""
  database:
    image: postgres:18
    size: 20Gi
    resources: {requests: {cpu: 100m, memory: 256Mi}}
  store:
    image: chrislusf/seaweedfs:4.18
    size: 100Gi
    resources: {requests: {cpu: 100m, memory: 256Mi}}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 999
    runAsGroup: 999
    fsGroup: 999
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}

# The containers that fetch and keep a job's files.
files:
  # Any image with Python 3.11 or later that the tenants' namespaces can pull.
  image: python:3.11-slim
  # Where they reach the API, if the certificate of tls.secretName lacks NAME.NAMESPACE.svc.
  url: ""

# ENABLE_VOLCANO_SCHEDULER, MUSTER_GANG_SCHEDULER and MUSTER_SCHEDULER_NAMES.
scheduler:
  enabled: true
  gang: muster
  names: [muster]
  # MUSTER_AUTOSCALER: provisioning-request or placeholder-pods, with the rights that it needs.
  autoscaler: ""

# The tenancy policy: docs/security.md. Muster runs jobs only in the namespaces listed here.
tenancy:
  defaults: {}
  namespaces: {}

rbac:
  # Let Muster create pods in every namespace, and not just in those named above.
  # A pattern in tenancy.namespaces needs this.
  allNamespaces: false

# Lets only Muster write the annotations in which a PodGroup holds its job's record.
admissionPolicy:
  enabled: true
  # Others who may, such as the account of a tool that restores backups.
  exemptUsers: []

# Run `muster setup` before each install and upgrade, under an account that is then deleted.
# It adds whatever is missing: CRDs, the default queue, the Temporal namespace, search attributes.
setup:
  enabled: true

# More settings, as a container's `env` and `envFrom`.
env: []
envFrom: []

# For the replicas and the set-up's pod, such as the module of a payload codec.
extraVolumes: []
extraVolumeMounts: []

service:
  type: ClusterIP
  port: 8080
  annotations: {}

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
  # Default: trust the authority of the API's certificate.
  tlsConfig: {}

serviceAccount:
  annotations: {}

# If not empty, only these NetworkPolicy peers, and tenants' pods with files, can reach the API and the metrics.
allowFrom: []

resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}

# Set a field to null to leave it to the cluster, as OpenShift needs for the ids.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

commonLabels: {}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
