# Publishes Temporal and its UI on loopback, where every user of this machine can run jobs with them:
#   docker compose -f docker-compose.yml -f infra/compose/publish-temporal.yaml up
services:
  temporal:
    ports: ["127.0.0.1:7233:7233"]
  temporal-ui:
    ports: ["127.0.0.1:8233:8080"]

networks:
  temporal:
    internal: false
    driver_opts: {com.docker.network.bridge.inhibit_ipv4: "false"}
