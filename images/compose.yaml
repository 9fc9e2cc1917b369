# A fleet on one machine, which other machines can join. See docs/deployment.md.
#   EVALTIDE_PROJECT=/path/to/project docker compose -f images/compose.yaml up --build

x-build: &build
  context: ..
  dockerfile: images/airflow/Dockerfile
  args:
    BASE: ${EVALTIDE_FLEET_BASE:-debian:bookworm-slim}

x-evaltide: &evaltide
  image: evaltide/fleet-airflow
  init: true
  restart: unless-stopped
  stop_grace_period: 45s

x-environment: &environment
  GITHUB_TOKEN:
  EVALTIDE_OFFLINE:

x-worker-environment: &worker-environment
  <<: *environment
  EVALTIDE_URL: http://airflow:8080
  EVALTIDE_LEASE_DIR: /leases  # both workers use this machine's cores

services:
  secrets:
    image: evaltide/fleet-redis
    build: {<<: *build, target: redis}
    command:
      - sh
      - -ec
      - |
        umask 077
        for name in postgres redis; do
          [ -s /secrets/$$name ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >/secrets/$$name
        done
    network_mode: none
    volumes: [secrets:/secrets]

  postgres:
    image: evaltide/fleet-postgres
    build: {<<: *build, target: postgres}
    restart: unless-stopped
    shm_size: 256m
    depends_on: {secrets: {condition: service_completed_successfully}}
    healthcheck: {test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, evaltide], interval: 2s, retries: 60}
    ports: ["${EVALTIDE_LISTEN:-127.0.0.1}:${EVALTIDE_POSTGRES_PORT:-5432}:5432"]
    volumes: [secrets:/secrets:ro, postgres:/data]

  redis:
    image: evaltide/fleet-redis
    restart: unless-stopped
    depends_on: {secrets: {condition: service_completed_successfully}}
    ports: ["${EVALTIDE_LISTEN:-127.0.0.1}:${EVALTIDE_REDIS_PORT:-6379}:6379"]
    volumes: [secrets:/secrets:ro, redis:/data]

  airflow:
    <<: *evaltide
    build: {<<: *build, target: airflow}
    command: [up, --host, 0.0.0.0]
    depends_on: {postgres: {condition: service_healthy}, redis: {condition: service_started}}
    environment: {<<: *environment, EVALTIDE_PROJECT: /project}
    healthcheck: {test: [CMD, test, -e, airflow/deployment.json], interval: 5s, retries: 120}
    ports: ["${EVALTIDE_LISTEN:-127.0.0.1}:${EVALTIDE_PORT:-8080}:8080"]
    volumes: [secrets:/secrets:ro, airflow:/var/lib/evaltide, "${EVALTIDE_PROJECT:-..}:/project:ro"]

  cpu:
    <<: *evaltide
    command: [worker, --queue, cpu]
    depends_on: {postgres: {condition: service_healthy}, redis: {condition: service_started}}
    environment: *worker-environment
    volumes: [secrets:/secrets:ro, cpu:/var/lib/evaltide, leases:/leases, /var/run/docker.sock:/var/run/docker.sock]

  gpu:
    <<: *evaltide
    command: [worker, --queue, gpu]
    depends_on: {postgres: {condition: service_healthy}, redis: {condition: service_started}}
    runtime: ${EVALTIDE_GPU_RUNTIME:-runc}  # nvidia, where there are cards, so that the worker can count them
    environment: {<<: *worker-environment, NVIDIA_VISIBLE_DEVICES: all, NVIDIA_DRIVER_CAPABILITIES: utility}
    volumes: [secrets:/secrets:ro, gpu:/var/lib/evaltide, leases:/leases, /var/run/docker.sock:/var/run/docker.sock]

volumes: {secrets: {}, postgres: {}, redis: {}, airflow: {}, cpu: {}, gpu: {}, leases: {}}
