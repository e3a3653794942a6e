# The whole stack on one machine, for development: docs/deployment.md. Ports are on loopback only.
name: muster

x-muster: &muster
  build: .
  volumes: ["credentials:/credentials:ro"]
  networks: [default, temporal, archive]
  environment:
    KUBECONFIG: /credentials/kubeconfig
    TEMPORAL_HOST: temporal:7233
    MUSTER_TEMPORAL_UI_URL: http://localhost:8233
    # Its traffic never leaves this machine.
    MUSTER_PLAIN_HTTP: "true"
    # The cluster's pods cannot look up Compose's names.
    MUSTER_FILES_URL: http://172.29.87.2:8080
    MUSTER_DATABASE_URL: postgresql://muster:muster@database/muster
    MUSTER_STORE_URL: s3://muster
    AWS_ENDPOINT_URL: http://store:8333
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: muster
    AWS_SECRET_ACCESS_KEY: muster-compose

services:
  postgres:
    image: postgres:16
    networks: [temporal]
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: temporal
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the first start runs a temporary server on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=temporal]
      interval: 2s
      retries: 60

  temporal-schema:
    image: temporalio/admin-tools:1.31.0
    networks: [temporal]
    entrypoint: [sh, /temporal-schema.sh]
    environment:
      SQL_PASSWORD: temporal
    volumes: ["./infra/compose/temporal-schema.sh:/temporal-schema.sh:ro"]
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.0
    networks: [temporal]
    environment:
      BIND_ON_IP: 0.0.0.0
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: temporal
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/dynamic.yaml
    volumes: ["./infra/compose/temporal-dynamic.yaml:/etc/temporal/dynamic.yaml:ro"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 90
    depends_on:
      temporal-schema: {condition: service_completed_successfully}

  temporal-ui:
    image: temporalio/ui:2.49.1
    networks: [temporal]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    depends_on:
      temporal: {condition: service_healthy}

  database:
    image: postgres:18
    networks: [archive]
    environment:
      POSTGRES_USER: muster
      POSTGRES_PASSWORD: muster
    volumes: ["database:/var/lib/postgresql"]

  store:
    image: chrislusf/seaweedfs:4.18
    networks: [archive]
    entrypoint: [weed, server, -s3, -dir=/data]
    command:
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3.ip.bind=0.0.0.0
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
    environment:
      AWS_ACCESS_KEY_ID: muster
      AWS_SECRET_ACCESS_KEY: muster-compose
    volumes: ["store:/data"]

  cluster:
    image: rancher/k3s:v1.34.3-k3s1
    command: [server, --tls-san=cluster, --disable=traefik, --disable=metrics-server]
    hostname: cluster
    privileged: true
    tmpfs: [/run, /var/run]
    volumes:
      - cluster:/var/lib/rancher/k3s
      - cluster-config:/etc/rancher
      - ./infra:/infra:ro
    healthcheck:
      test: [CMD, kubectl, get, serviceaccount, default]
      interval: 3s
      retries: 100

  # Copies the cluster's kubeconfig, with the address that other containers use.
  credentials:
    image: busybox:1.37
    command:
      - sh
      - -ec
      - |
        sed 's|//127.0.0.1:|//cluster:|' /rancher/k3s/k3s.yaml >/credentials/kubeconfig
        chown 65532 /credentials/kubeconfig
        chmod 400 /credentials/kubeconfig
    volumes: ["cluster-config:/rancher:ro", "credentials:/credentials"]
    depends_on:
      cluster: {condition: service_healthy}

  setup:
    <<: *muster
    command: [setup]
    restart: on-failure:5
    depends_on:
      credentials: {condition: service_completed_successfully}
      temporal: {condition: service_healthy}

  muster:
    <<: *muster
    restart: on-failure
    stop_grace_period: 30s
    networks: {default: {ipv4_address: 172.29.87.2}, temporal: {}, archive: {}}
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 5s
      retries: 30
    depends_on:
      setup: {condition: service_completed_successfully}
      database: {condition: service_started}
      store: {condition: service_started}

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./infra/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./infra/monitoring:/etc/monitoring:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/muster.json
    volumes:
      - ./infra/compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/muster.yaml:ro
      - ./infra/compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/muster.yaml:ro
      - ./infra/monitoring/dashboard.json:/etc/dashboards/muster.json:ro
    ports: ["127.0.0.1:3000:3000"]

networks:
  default:
    ipam: {config: [{subnet: 172.29.87.0/24, ip_range: 172.29.87.128/25}]}
  # Temporal has no authentication here, so neither this machine's users nor the cluster's pods get
  # a route to it. infra/compose/publish-temporal.yaml opens it.
  temporal:
    internal: true
    driver_opts: {com.docker.network.bridge.inhibit_ipv4: "true"}
  # The same for the archive, whose passwords are in this file.
  archive:
    internal: true
    driver_opts: {com.docker.network.bridge.inhibit_ipv4: "true"}

volumes:
  postgres:
  database:
  store:
  cluster:
  cluster-config:
  credentials:
